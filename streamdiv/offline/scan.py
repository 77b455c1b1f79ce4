"""Run one detector per site over a recording."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from streamdiv.core.alerts import Alert
from streamdiv.core.incidents import IncidentHistory, group_by_incident
from streamdiv.core.layout import Layout
from streamdiv.core.readings import Readings, Sensor
from streamdiv.core.times import to_datetime
from streamdiv.detection.detector import Detector
from streamdiv.detection.results import Evidence, Output, SeriesTotals, SiteStatus, Tick
from streamdiv.detection.settings import DetectionSettings, FeatureSettings
from streamdiv.inputs.files import Recording
from streamdiv.offline.annotation_spool import AnnotationSpool


@dataclass
class SiteScan:
    """The complete output of one site's detector, and its final state."""

    ticks: list[Tick]
    alerts: list[Alert]
    evidence: dict[tuple[str, int], Evidence]
    """By alert `id` and `seq`."""
    status: SiteStatus
    sensors: list[Sensor]
    series_totals: list[SeriesTotals]
    windows: dict[str, dict[str, NDArray[np.float64]]] = field(default_factory=dict)
    """The last window of each group, by feature."""
    snapshot: bytes = b""
    annotations: AnnotationSpool = field(default_factory=AnnotationSpool)
    """Empty unless the detector has `annotate=True`."""

    @property
    def has_scores(self) -> bool:
        """False if the recording ended before the first score."""
        return any(np.isfinite(tick.scores).any() for tick in reversed(self.ticks))


@dataclass
class Scan:
    sites: dict[str, SiteScan]
    span: tuple[datetime, datetime] | None = None
    """The times of the first and last readings."""
    input_name: str | None = None
    """Names the recording in the report."""
    input_summary: list[tuple[str, str]] = field(default_factory=list)
    """(label, text) pairs that describe how the input files were parsed."""

    @property
    def alerts(self) -> list[Alert]:
        return sorted((alert for site in self.sites.values() for alert in site.alerts), key=lambda alert: alert.time)

    @property
    def incidents(self) -> list[IncidentHistory]:
        return group_by_incident(self.alerts)


class Scanner(Protocol):
    """Consumes one site's readings, in this process or on a cluster."""

    def update(self, readings: Readings) -> None: ...

    def finish(self, *, snapshot: bool = False) -> SiteScan: ...


class SiteScanner:
    """Accumulates the output of a local detector."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._output = Output()
        self._annotations = AnnotationSpool()

    def update(self, readings: Readings) -> None:
        self._append_output(self._detector.update(readings))

    def finish(self, *, snapshot: bool = False) -> SiteScan:
        detector = self._detector
        snapshot_bytes = detector.snapshot() if snapshot else b""
        self._append_output(detector.finish())
        return SiteScan(
            ticks=self._output.ticks,
            alerts=self._output.alerts,
            evidence=self._output.evidence,
            status=detector.get_status(),
            sensors=detector.sensors,
            series_totals=detector.list_series_totals(),
            windows=detector.get_window_samples(),
            snapshot=snapshot_bytes,
            annotations=self._annotations,
        )

    def _append_output(self, output: Output) -> None:
        self._output.ticks += output.ticks
        self._output.alerts += output.alerts
        self._output.evidence |= output.evidence
        self._annotations.append(output.annotations)


def scan(
    batches: Iterable[Readings],
    settings: DetectionSettings | None = None,
    layout: Layout | None = None,
    *,
    snapshots: bool = False,
    annotate: bool = False,
    create_scanner: Callable[[str], Scanner] | None = None,
) -> Scan:
    """Score time-ordered `batches` with one scanner per site. `create_scanner` replaces the default, local scanner.

    With `annotate`, each value is kept in a temporary file with its expected value and flag.
    """
    layout = layout or Layout()
    create_scanner = create_scanner or (
        lambda site: SiteScanner(Detector(settings, site=site, layout=layout, annotate=annotate))
    )
    scanners: dict[str, Scanner] = {}
    times: list[int] = []
    for batch in batches:
        times += batch.time[:1].tolist() + batch.time[-1:].tolist()
        for site, site_readings in layout.split_by_site(batch).items():
            if site not in scanners:
                scanners[site] = create_scanner(site)
            scanners[site].update(site_readings)
    span = (to_datetime(min(times)), to_datetime(max(times))) if times else None
    return Scan({site: scanners[site].finish(snapshot=snapshots) for site in sorted(scanners)}, span)


def scan_site(batches: Iterable[Readings], detector: Detector) -> SiteScan:
    """Score the time-ordered `batches` of a single site with `detector`."""
    scanner = SiteScanner(detector)
    for batch in batches:
        scanner.update(batch)
    return scanner.finish()


def adapt_settings(settings: DetectionSettings, recording: Recording) -> DetectionSettings:
    """Return `settings` keyed by the exact feature names of `recording`, with its units where none is set.

    Keys that match no feature are kept, so that the caller can report them.
    """
    features = {key: settings.features[key] for key in settings.find_unmatched_features(recording.features)}
    for name in recording.features:
        feature = settings.get_feature_settings(name)
        feature = feature.model_copy(update={"unit": feature.unit or recording.units.get(name)})
        if feature != FeatureSettings():
            features[name] = feature
    return settings.model_copy(update={"features": features})
