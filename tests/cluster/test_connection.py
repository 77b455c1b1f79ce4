import subprocess
import sys

import pytest

MAIN_WITHOUT_RAY = "import sys; sys.modules['ray'] = None; from streamdiv.cli.main import main; main()"


@pytest.mark.parametrize("arguments", [["run", "--broker", "mqtt://127.0.0.1:1"], ["scan", "readings.csv"]])
def test_cluster_option_without_ray_gives_one_message(tmp_path, arguments):
    (tmp_path / "readings.csv").write_text("time,temperature\n2026-03-01T00:00:00Z,20\n")
    command = [sys.executable, "-c", MAIN_WITHOUT_RAY, *arguments, "--cluster", "auto"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    expected = (
        "--cluster needs Ray, which has no build for Python 3.15: install streamdiv[cluster] on 3.14"
        if sys.version_info >= (3, 15)
        else "--cluster needs Ray and psycopg: install streamdiv[cluster]"
    )
    (message,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (2, "")
    assert message.endswith(expected)
