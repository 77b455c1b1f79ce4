"""One tier, and what the site takes from its output."""

import math
from dataclasses import dataclass, field

from streamdiv.core.alerts import Alert
from streamdiv.core.readings import Sensor
from streamdiv.detection.results import Output
from streamdiv.detection.snapshots.archive import TierScores
from streamdiv.detection.window_detector import WindowDetector


@dataclass
class Tier:
    detector: WindowDetector
    scores: TierScores = field(default_factory=TierScores)

    def has_sensor(self, sensor: Sensor) -> bool:
        return any((each.group, each.name) == (sensor.group, sensor.name) for each in self.detector.sensors)

    def list_anomalies(self) -> list[Alert]:
        return [alert for alert in self.detector.list_open_incidents() if alert.kind == "anomaly"]

    def collect_output(self, tier_output: Output, output: Output) -> None:
        """Add the anomalies and annotations of `tier_output` to `output`. Keep its scores for the site's next tick."""
        output.alerts += [alert for alert in tier_output.alerts if alert.kind == "anomaly"]
        output.evidence |= tier_output.evidence
        output.annotations += tier_output.annotations
        for tick in tier_output.ticks:
            by_group = {} if self.scores.are_reported else self.scores.by_group
            for group, score in zip(tick.groups, tick.scores.tolist(), strict=True):
                if not math.isnan(score):
                    by_group[group] = max(score, by_group.get(group, score))
            self.scores = TierScores(by_group, max(self.scores.time, tick.time), are_reported=False)
