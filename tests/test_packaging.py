"""The wheel must contain the data files. The other tests run from the checkout and cannot detect a missing one."""

import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def wheel_directory(tmp_path_factory):
    """Build the wheel from the source distribution, and return the directory that it is extracted to."""
    output_directory = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", output_directory, ROOT], check=True)
    with ZipFile(next(output_directory.glob("*.whl"))) as wheel:
        wheel.extractall(output_directory / "installed")
    return output_directory / "installed"


def test_wheel_contains_scenarios_presets_and_web_assets(wheel_directory):
    package = ROOT / "streamdiv"
    expected = [f"simulation/scenarios/{path.name}" for path in (ROOT / "simulators").glob("*.toml")]
    expected += [path.relative_to(package) for path in (package / "web/static").rglob("*") if path.is_file()]
    expected += ["simulation/scenarios/demo.toml", "web/static/index.html", "inputs/messages/presets.toml", "py.typed"]
    assert [name for name in expected if not (wheel_directory / "streamdiv" / name).is_file()] == []
    assert list(wheel_directory.rglob("*.nb[ic]")) == []  # kernels are compiled for one processor

    script = "from streamdiv.simulation import list_bundled_scenarios; print(list_bundled_scenarios()['demo'])"
    scenario_path = subprocess.check_output([sys.executable, "-c", script], cwd=wheel_directory, text=True)
    assert Path(scenario_path.strip()).is_relative_to(wheel_directory.resolve())
