import pytest

from benchmarks import __main__ as runner
from benchmarks.harness import report_comparison, report_figure


def test_every_interface_has_a_benchmark_with_a_title():
    benchmarks = runner.find_benchmarks()
    assert {"engine", "daemon", "simulate", "evaluate", "startup"} <= set(benchmarks)
    assert "harness" not in benchmarks
    assert all(benchmark.title for benchmark in benchmarks.values())


@pytest.mark.parametrize(("value", "verdict"), [(3, "meets"), (1, "MISSES")])
def test_verdict_compares_value_with_target(capsys, value, verdict):
    report_comparison("speed", 1, "peer", value, target=2)
    report_figure("size", 2, at_most=value)
    report_figure("share", value, at_least=2)
    assert capsys.readouterr().out.count(f"[{verdict} ") == 3
