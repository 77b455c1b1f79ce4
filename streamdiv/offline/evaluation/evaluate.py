"""The entry point of an evaluation: the baseline scan, label scores and fault injection trials."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from pydantic import BaseModel

from streamdiv.core.errors import UserError
from streamdiv.core.layout import Layout
from streamdiv.core.readings import Readings, Sensor
from streamdiv.core.text import format_truncated_list
from streamdiv.core.times import to_micros
from streamdiv.detection.settings import DetectionSettings, FeatureSettings
from streamdiv.inputs.files import Recording
from streamdiv.offline.evaluation.baseline import Baseline, BaselineSummary
from streamdiv.offline.evaluation.cases import FAULT_KINDS, CaseResult, generate_cases
from streamdiv.offline.evaluation.events import Event
from streamdiv.offline.evaluation.fault_sizes import sample_features
from streamdiv.offline.evaluation.label_column import RecordingWithoutColumn, read_label_column
from streamdiv.offline.evaluation.label_scores import LabelScores, score_labels
from streamdiv.offline.evaluation.scheduling import FaultPattern, InjectionScheduler
from streamdiv.offline.evaluation.trials import TrialRunner
from streamdiv.offline.scan import scan

_MAX_LISTED_FEATURES = 30


@dataclass(frozen=True)
class InjectionPlan:
    """The faults to inject. An empty `kinds` or `features` selects all."""

    trial_count: int = 10
    """Per combination of feature, kind and size."""
    kinds: Sequence[str] = ()
    features: Sequence[str] = ()
    length: timedelta | None = None
    """The duration of each fault. Default: four windows."""
    one_sensor: bool = False
    """Inject each fault into one sensor of a group instead of all its sensors."""
    whole_site: bool = False
    """Inject each fault into all groups of a site."""
    from_start: bool = False
    """Each fault is present from the first reading, and therefore throughout the warm-up."""
    every: timedelta | None = None
    """Each fault has recurred at this interval since the first reading. Implies `from_start`."""
    seed: int = 0

    def __post_init__(self) -> None:
        for kind in self.kinds:
            if kind not in FAULT_KINDS:
                raise UserError(f"unknown fault kind {kind!r}; expected one of {', '.join(FAULT_KINDS)}")
        if self.length is not None and self.length <= timedelta(0):
            raise UserError("the fault length must be greater than 0s")
        if self.one_sensor and self.whole_site:
            raise UserError("a fault cannot affect both one sensor and the whole site")

    def build_pattern(self, recording_start: int) -> FaultPattern:
        every = None if self.every is None else to_micros(self.every)
        return FaultPattern(self.whole_site, recording_start if self.from_start or every else None, every)


class Evaluation(BaseModel):
    """The field names are keys of `evaluate --json`."""

    as_is: list[BaselineSummary]
    labels: LabelScores | None
    faults: list[CaseResult]


def evaluate_recording(
    recording: Iterable[Readings],
    settings: DetectionSettings,
    layout: Layout,
    plan: InjectionPlan,
    events: Sequence[Event] | None = None,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Evaluation:
    """Evaluate the detector on `recording`, and against the labeled `events` if given.

    `recording` is iterated repeatedly. Its batches must be in time order and have the same sensors and features.
    """
    if (first_batch := next(iter(recording), None)) is None:
        raise UserError("there are no readings to evaluate")
    features = [_find_feature(first_batch.features, name) for name in plan.features] or first_batch.features
    resolved_sensors = resolve_sensors(first_batch.sensors, layout)
    run_scan = partial(scan, settings=settings, layout=layout)
    baselines = {site: Baseline(site_scan) for site, site_scan in run_scan(recording).sites.items()}
    labels = None if events is None else score_labels(events, baselines, recording, resolved_sensors, settings.warmup)
    faults = []
    if plan.trial_count:
        samples = sample_features(recording)
        fault_sizes = {
            name: samples[name].choose_fault_sizes(settings.features.get(name, FeatureSettings()).kind)
            for name in features
        }
        length = to_micros(plan.length) if plan.length else None
        pattern = plan.build_pattern(int(first_batch.time[0]))
        runner = TrialRunner(
            generate_cases({name: choice.sizes for name, choice in fault_sizes.items()}, plan.kinds or FAULT_KINDS),
            [
                InjectionScheduler(baseline, resolved_sensors, events or (), length, pattern)
                for baseline in baselines.values()
            ],
            settings.features,
            {name: samples[name].choose_override_values() for name, choice in fault_sizes.items() if choice.sizes},
            counter_features={name for name, choice in fault_sizes.items() if choice.is_counter},
            trial_count=plan.trial_count,
            one_sensor=plan.one_sensor,
            seed=plan.seed,
        )
        faults = runner.run(recording, run_scan, on_progress)
    return Evaluation(as_is=[baseline.build_summary() for baseline in baselines.values()], labels=labels, faults=faults)


def split_label_column(recording: Recording, name: str, layout: Layout) -> tuple[Iterable[Readings], list[Event]]:
    """Return `recording` without the label column `name`, and the events that the column marks."""
    column = _find_feature(recording.features, name)
    events = read_label_column(recording, column, resolve_sensors(recording.sensors, layout))
    return RecordingWithoutColumn(recording, column), events


def resolve_sensors(sensors: Iterable[Sensor], layout: Layout) -> dict[Sensor, Sensor]:
    """Map each recorded sensor to the name, group and site that `layout` gives it."""
    return {sensor: layout.resolve_sensor(sensor) for sensor in sensors}


def _find_feature(features: Sequence[str], name: str) -> str:
    """Return the item of `features` that equals `name`, ignoring letter case."""
    for feature in features:
        if feature.casefold() == name.casefold():
            return feature
    available = format_truncated_list(features, _MAX_LISTED_FEATURES)
    raise UserError(f"the recording has no feature {name!r}; it has {available}")
