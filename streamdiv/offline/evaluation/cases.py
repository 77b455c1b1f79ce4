"""The (feature, kind, size) combinations of injected faults, and their results."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, get_args

from pydantic import BaseModel

from streamdiv.core.times import Duration

SizedKind = Literal["offset", "drift", "noise", "spikes", "gain"]
FaultKind = Literal[SizedKind, "stuck", "outage", "implausible", "flipping", "outliers", "missing", "dropout"]
FAULT_KINDS: tuple[FaultKind, ...] = get_args(FaultKind)

MIN_DETECTION_RATE = 0.9
"""The fraction of a case's trials that must be detected for its size to count as detectable."""
_GAIN_SIZES = (0.05, 0.1, 0.2, 0.5)


class Case(NamedTuple):
    feature: str | None
    kind: FaultKind
    size: float | None = None


class CaseResult(BaseModel):
    """The field names are keys of `evaluate --json`."""

    feature: str | None
    """None for a dropout, which removes whole readings."""
    unit: str | None
    kind: FaultKind
    size: float | None
    """In `unit`; for `gain`, a fraction of the reading."""
    tried: int
    caught: int
    named: int
    """The count of detected trials whose first alert ranks `feature` first."""
    delay: Duration | None
    """The median time from the start of a fault to its first alert."""


def generate_cases(sizes_by_feature: Mapping[str, Sequence[float]], kinds: Sequence[str]) -> Iterator[Case]:
    """Yield the cases of the selected `kinds`. A feature without sizes is skipped."""
    for feature, sizes in sizes_by_feature.items():
        for kind in (kind for kind in FAULT_KINDS if kind in kinds and sizes):
            if kind in get_args(SizedKind):
                yield from (Case(feature, kind, size) for size in (_GAIN_SIZES if kind == "gain" else sizes))
            elif kind != "dropout":
                yield Case(feature, kind)
    if "dropout" in kinds:
        yield Case(None, "dropout")


def find_smallest_detectable(results: Sequence[CaseResult]) -> CaseResult | None:
    """Return the first of `results` that reaches `MIN_DETECTION_RATE` both alone and pooled with all later ones.

    `results` are of one feature and kind, in ascending order of size.
    """
    for index, result in enumerate(results):
        if _is_detectable([result]) and _is_detectable(results[index:]):
            return result
    return None


def _is_detectable(results: Sequence[CaseResult]) -> bool:
    trial_count = sum(result.tried for result in results)
    return trial_count > 0 and sum(result.caught for result in results) >= MIN_DETECTION_RATE * trial_count
