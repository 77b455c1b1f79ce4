"""The daemon under load, with 50 `kill -9` at random moments and 5 restarts of Mosquitto, on each MQTT version.

Every reading must be counted once, and the anomaly alerts that a subscriber receives must equal those of a detector
that gets all readings in one call; otherwise the exit code is 1. It takes a few minutes. An argument selects one MQTT
version.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.harness import report_figure
from streamdiv.detection.detector import Detector
from streamdiv.simulation import Fault, Scenario, Simulation
from tests.brokers import Mosquitto
from tests.daemon.crash_harness import run_with_crashes

SLOW = True
WINDOW = "20m"


def main() -> None:
    faults = [
        Fault(kind="offset", groups=[1 + n * 7 % 16], start=f"{6 + 2 * n}h", length="1h", size=10) for n in range(15)
    ]
    scenario = Scenario(groups=16, sensors_per_group=4, period="1m", length="38h", features=2, faults=faults)
    readings = Simulation(scenario).readings()
    expected = [alert for alert in Detector(window=WINDOW).update(readings).alerts if alert.kind == "anomaly"]
    passed = bool(expected)
    for seed, version in enumerate(sys.argv[1:] or ["3.1.1", "5"]):
        with (
            tempfile.TemporaryDirectory() as directory,
            Mosquitto(Path(directory, "broker"), persistent=True) as broker,
        ):
            result = run_with_crashes(
                broker, directory, readings, version=version, window=WINDOW, kill_count=50, restart_count=5, seed=seed
            )
        miscounted = abs(result.counts["accepted"] - len(readings)) + result.counts["late"]
        differing = sum(alert not in expected for alert in result.alerts)
        differing += sum(alert not in result.alerts for alert in expected)
        report_figure(f"MQTT {version}: of {len(readings):,} readings, miscounted", miscounted, at_most=0)
        report_figure(f"MQTT {version}: redelivered and deduplicated", result.counts["duplicate"])
        report_figure(f"MQTT {version}: of {len(expected)} anomaly alerts, differing", differing, at_most=0)
        passed &= not miscounted and result.alerts == expected
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
