"""Detection of faults in a single sensor, which the rest of its group can mask.

Each site has 12 groups with 2 features, and a window of an hour. Each kind of fault is injected into 6 groups in turn,
for three windows. A fault counts as detected if an alert names its sensor before it ends.
"""

from statistics import median

from benchmarks.harness import report_figure
from streamdiv import Detector
from streamdiv.core.times import HOUR, to_micros
from streamdiv.offline.scan import scan_site
from streamdiv.simulation import Fault, Scenario, Simulation

FAULT_SIZES = {"offset": 4, "drift": 10, "noise": 4, "stuck": None}  # in standard deviations of the noise
TRIAL_COUNT = 6


def measure_delays(sensors_per_group: int, kind: str, seed: int = 100) -> list[float]:
    """Return the detection delay, in windows, of each fault that was detected."""
    faults = [
        Fault(
            kind=kind,
            size=FAULT_SIZES[kind],
            groups=[1 + 5 * n % 12],
            sensors=[1],
            start=f"{30 + 12 * n}h",
            length="3h",
        )
        for n in range(TRIAL_COUNT)
    ]
    settings = {"groups": 12, "sensors_per_group": sensors_per_group, "features": 2, "period": "75s", "length": "100h"}
    simulation = Simulation(Scenario(**settings, faults=faults, seed=seed))
    alerts = scan_site(simulation, Detector(window="1h")).alerts
    delays = []
    for fault in simulation.truth:
        times = [to_micros(alert.time) for alert in alerts if fault.sensors[0].name in alert.sensors]
        delays += [(time - fault.start) / HOUR for time in times if fault.start < time <= fault.end][:1]
    return delays


def main() -> None:
    for size in 2, 4, 10, 30:
        for kind in FAULT_SIZES:
            delays = measure_delays(size, kind)
            delay_text = f", after {median(delays):.1f} windows" if delays else ""
            report_figure(f"{kind}, one sensor of {size}{delay_text}", len(delays), f"of {TRIAL_COUNT}")


if __name__ == "__main__":
    main()
