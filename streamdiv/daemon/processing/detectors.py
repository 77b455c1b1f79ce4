"""One detector for each site. Journal entries are their only input."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count, groupby, takewhile
from typing import Self

from pydantic import BaseModel, Field, TypeAdapter

from streamdiv.core.errors import UserError
from streamdiv.daemon.codec import decode_batches, decode_readings
from streamdiv.daemon.processing.corrections import CORRECTION_KINDS, apply_correction
from streamdiv.daemon.settings import DetectorSetup
from streamdiv.daemon.status import sum_counts
from streamdiv.detection.detector import Detector
from streamdiv.detection.results import Counts, Output
from streamdiv.store.journal import ALL_SITES, Entry

log = logging.getLogger(__name__)

MAX_SKIPPED_PER_TICK = 3
"""After this many entries that have killed the process, and no tick, the fault is in the learned state."""

type SiteOutput = tuple[str, Output]


class SiteSnapshotError(Exception):
    """The detector of `site` has raised this error's cause while it was serialized."""

    def __init__(self, site: str) -> None:
        super().__init__(f"site {site} cannot be serialized")
        self.site = site


class FailureHistory(BaseModel):
    """What remains of the errors that one site's detector has raised."""

    failures_since_tick: int = 0
    skipped_since_tick: int = 0
    counts: Counts = Field(default_factory=Counts)
    """Readings that the current detector has not counted: those of quarantined entries and of earlier detectors."""

    def count_lost_readings(self, entry: Entry) -> None:
        if entry.kind == "readings":
            with suppress(Exception):  # the entry may be undecodable
                self.counts.invalid += len(decode_readings(entry.body))


_HISTORIES = TypeAdapter(dict[str, FailureHistory])


@dataclass(slots=True)
class BatchResult:
    on_site: Callable[[str], None]
    outputs: list[SiteOutput] = field(default_factory=list)
    errors: dict[str, Exception] = field(default_factory=dict)
    """By site. These sites have no outputs, and their detectors are in an undefined state."""
    refused_corrections: list[Entry] = field(default_factory=list)

    @contextmanager
    def capture_error(self, site: str) -> Iterator[None]:
        self.on_site(site)
        try:
            yield
        except Exception as error:
            self.errors.setdefault(site, error)


class SiteDetectors:
    def __init__(self, setup: DetectorSetup) -> None:
        self.setup = setup
        self.by_site: dict[str, Detector] = {}
        """No site is ever removed, so each has the same index in all snapshots."""
        self.failure_histories: dict[str, FailureHistory] = {}

    def apply_entries(
        self, entries: Sequence[Entry], *, is_replay: bool = False, on_site: Callable[[str], None] = lambda _: None
    ) -> BatchResult:
        """Apply `entries` in order. With `is_replay`, do not repeat the warnings of the first pass.

        `on_site` is called before each use of a site's detector.
        """
        result = BatchResult(on_site)
        for is_readings, run in groupby(entries, lambda entry: entry.kind == "readings" and not entry.skipping_sites):
            if is_readings:
                self._apply_readings(list(run), result)
            else:
                for entry in run:
                    self._apply_command(entry, result, is_replay)
        result.outputs = [(site, output) for site, output in result.outputs if site not in result.errors]
        return result

    def _add_output(self, site: str, output: Output, result: BatchResult) -> None:
        result.outputs.append((site, output))
        if output.ticks and (history := self.failure_histories.get(site)):
            history.failures_since_tick = history.skipped_since_tick = 0

    def _apply_readings(self, entries: Sequence[Entry], result: BatchResult) -> None:
        bodies_by_site = defaultdict(list)
        for entry in entries:
            if entry.site not in result.errors:
                bodies_by_site[entry.site].append(entry.body)
        for site, bodies in bodies_by_site.items():
            if site not in self.by_site:
                self.create_detector(site)
            with result.capture_error(site):
                for readings in decode_batches(bodies):
                    self._add_output(site, self.by_site[site].update(readings), result)

    def _apply_command(self, entry: Entry, result: BatchResult, is_replay: bool) -> None:
        if entry.kind == "configure":
            self.setup = DetectorSetup.model_validate_json(entry.body)
        if entry.kind == "readings" and entry.site not in self.by_site:
            self.create_detector(entry.site)
        for site, detector in self.by_site.items():
            if site in result.errors or entry.site not in (site, ALL_SITES):
                continue
            if site in entry.skipping_sites:
                self._skip_entry(site, entry)
                continue
            with result.capture_error(site):
                match entry.kind:
                    case "heartbeat":
                        self._add_output(site, detector.heartbeat(entry.time), result)
                    case kind if kind in CORRECTION_KINDS:
                        try:
                            result.outputs.append((site, apply_correction(detector, entry)))
                        except UserError:
                            result.refused_corrections.append(entry)
                    case "configure":
                        result.outputs.append((site, self._reconfigure_site(site, is_replay)))

    def _skip_entry(self, site: str, entry: Entry) -> None:
        history = self.failure_histories.setdefault(site, FailureHistory())
        history.count_lost_readings(entry)
        history.skipped_since_tick += 1
        if entry.kind == "configure":
            self.reset_site(site, "its detector cannot apply the new configuration")
        elif history.skipped_since_tick >= MAX_SKIPPED_PER_TICK:
            self.reset_site(site, f"{MAX_SKIPPED_PER_TICK} entries have killed the process without scoring")

    def reset_site(self, site: str, cause: str) -> None:
        """Replace the detector of `site` by a new one, and keep its counts."""
        counts = [self.failure_histories.get(site, FailureHistory()).counts, self.by_site[site].counts]
        self.failure_histories[site] = FailureHistory(counts=sum_counts(counts))
        self.create_detector(site)
        log_learning_restart(site, f"everything, since {cause}")

    def create_detector(self, site: str) -> None:
        self.by_site[site] = Detector(self.setup.settings, site=site, layout=self.setup.layout, annotate=True)

    def add_detector(self, detector: Detector) -> None:
        """Add a warm-started detector, which must have no open incident."""
        self.by_site[detector.site] = detector
        self._reconfigure_site(detector.site, is_replay=False)

    def _reconfigure_site(self, site: str, is_replay: bool) -> Output:
        output, resets = self.by_site[site].reconfigure(self.setup.settings, self.setup.layout)
        if not is_replay:
            for reset in resets:
                log_learning_restart(site, reset)
        return output

    def list_counts(self) -> list[Counts]:
        """Return copies of the counts whose sum covers all readings in the journal."""
        sources: list[Detector | FailureHistory] = [*self.by_site.values(), *self.failure_histories.values()]
        return [source.counts.model_copy() for source in sources]

    def to_snapshot(self) -> dict[str, bytes]:
        parts = {
            "setup.json": self.setup.model_dump_json().encode(),
            "failures.json": _HISTORIES.dump_json(self.failure_histories),
        }
        for index, (site, detector) in enumerate(self.by_site.items()):
            try:
                parts[f"site-{index}"] = detector.snapshot()
            except MemoryError:
                raise  # the detector is intact
            except Exception as error:
                raise SiteSnapshotError(site) from error
        return parts

    @classmethod
    def from_snapshot(cls, parts: Mapping[str, bytes], only_index: int | None = None) -> Self:
        """Restore all sites, or only the one at `only_index` of `by_site`."""
        detectors = cls(DetectorSetup.model_validate_json(parts["setup.json"]))
        for index in takewhile(lambda index: f"site-{index}" in parts, count()):
            if only_index in (None, index):
                detector = Detector.restore(parts[f"site-{index}"], annotate=True)
                detectors.by_site[detector.site] = detector
        detectors.failure_histories = _HISTORIES.validate_json(parts.get("failures.json", "{}"))
        return detectors


def log_learning_restart(site: str, description: str) -> None:
    """`description` is a noun phrase that says what is learned again, and why."""
    log.warning("site %s: learning restarts for %s", site, description, extra={"event": "learning-again", "site": site})
