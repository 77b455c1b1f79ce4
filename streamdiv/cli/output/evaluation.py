"""The output of `evaluate`."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from streamdiv.cli.output.formatting import Row, format_rounded_duration, print_table
from streamdiv.core.text import format_truncated_list
from streamdiv.core.times import format_duration
from streamdiv.offline.evaluation.baseline import BaselineSummary
from streamdiv.offline.evaluation.cases import MIN_DETECTION_RATE, CaseResult, find_smallest_detectable
from streamdiv.offline.evaluation.evaluate import Evaluation
from streamdiv.offline.evaluation.events import EventResult
from streamdiv.offline.evaluation.label_scores import LabelScores
from streamdiv.offline.evaluation.trials import MAX_SCANS

_MAX_EVENTS = 50
_MAX_GROUPS_PER_EVENT = 3


def print_evaluation(evaluation: Evaluation, trial_count: int) -> None:
    print("Baseline, without injected faults")
    print_table(_build_baseline_rows(evaluation.as_is))
    if all(summary.share_alerting is None for summary in evaluation.as_is):
        print("Nothing was scored: scoring needs about 8 windows of readings, and any --warmup.")
    if evaluation.labels:
        _print_label_scores(evaluation.labels)
    if trial_count:
        _print_case_results(evaluation.faults, trial_count)


def format_event_result(result: EventResult) -> str:
    if result.delay is None:
        return "missed"
    parts = [f"found after {format_rounded_duration(result.delay)}" if result.delay else "under alert from its start"]
    if len(result.groups) > 1 or not result.groups_named:
        parts.append(f"{result.groups_named} of {len(result.groups)} groups identified")
    if result.sensors_named is False:
        parts.append("sensors not identified")
    if len(result.incidents) > 1:
        parts.append(f"as {len(result.incidents)} incidents")
    return ", ".join(parts)


def _build_baseline_rows(summaries: Iterable[BaselineSummary]) -> Iterator[Row]:
    yield "SITE", "GROUPS", "WINDOW", "SCORED", "INCIDENTS", "PER WEEK", "UNDER ALERT", "SILENCES", "ALERTS PER WEEK"
    for summary in summaries:
        yield (
            summary.site,
            f"{summary.groups:,}",
            format_duration(summary.window) if summary.window else "-",
            format_rounded_duration(summary.judged),
            f"{summary.incidents:,}",
            _format_optional(summary.incidents_a_week, ",.1f"),
            _format_optional(summary.share_alerting, ".2%"),
            f"{summary.silences:,}",
            _format_optional(summary.alerts_a_week, ",.1f"),
        )


def _print_label_scores(labels: LabelScores) -> None:
    events, scores = labels.events, labels.by_reading
    found_count = sum(bool(event.incidents) for event in events)
    print(f"\nLabels: {found_count:,} of {len(events):,} events found; false incidents: {labels.false_incidents:,}")
    if events:
        print_table(_build_event_rows(events[:_MAX_EVENTS]))
    if len(events) > _MAX_EVENTS:
        print(f"and {len(events) - _MAX_EVENTS:,} more, which --json lists")
    if labels.unjudged_events:
        print(f"Events excluded because they lie in the warm-up or outside the recording: {labels.unjudged_events:,}")
    print(
        f"Over {scores.readings:,} readings: F1 {_format_optional(scores.f1, '.3f')}, "
        f"precision {_format_optional(scores.precision, '.3f')}, recall {_format_optional(scores.recall, '.3f')}, "
        f"false alarms {_format_optional(scores.false_alarm_rate, '.2%')}. "
        f"Flagging every reading would give F1 {_format_optional(scores.f1_of_flagging_all, '.3f')}."
    )


def _build_event_rows(events: Iterable[EventResult]) -> Iterator[Row]:
    yield "EVENT", "KIND", "START (UTC)", "LENGTH", "GROUPS", "RESULT"
    for event in events:
        yield (
            event.name,
            event.kind or "-",
            f"{event.start:%Y-%m-%d %H:%M:%S}",
            format_rounded_duration(event.end - event.start),
            format_truncated_list(event.groups, _MAX_GROUPS_PER_EVENT),
            format_event_result(event),
        )


def _print_case_results(results: Sequence[CaseResult], trial_count: int) -> None:
    injected_count, detected_count = sum(result.tried for result in results), sum(result.caught for result in results)
    if not injected_count:
        print("\nNo fault could be injected: no group was scored and free of alerts for long enough.")
        print("Try a longer recording, a shorter --window or a shorter --length.")
        return
    print(f"\n{injected_count:,} injected faults: the smallest size caught in {MIN_DETECTION_RATE:.0%} of trials")
    print_table(_build_case_rows(results))
    if detected_count:
        attributed_fraction = sum(result.named for result in results) / detected_count
        print(f"The first alert identified the faulty feature in {attributed_fraction:.0%} of detections.")
    if incomplete_count := sum(result.tried < trial_count for result in results):
        print(
            f"{incomplete_count} of {len(results)} cases had fewer than {trial_count} trials: their faults changed no "
            f"reading, or did not fit into {MAX_SCANS} scans. Select fewer cases with --feature and --kind."
        )


def _build_case_rows(results: Iterable[CaseResult]) -> Iterator[Row]:
    yield "FEATURE", "FAULT", "SMALLEST", "DELAY", "CAUGHT, BY SIZE"
    for (feature, kind), result_run in groupby(results, key=lambda result: (result.feature, result.kind)):
        by_size = list(result_run)
        smallest = find_smallest_detectable(by_size)
        delay_source = by_size[0] if by_size[0].size is None else smallest
        delay = delay_source.delay if delay_source else None
        counts = (f"{_format_size(result)}: {result.caught}/{result.tried}".removeprefix(": ") for result in by_size)
        yield (
            feature or "all",
            kind,
            _format_smallest_size(smallest, by_size),
            "-" if delay is None else format_rounded_duration(delay),
            "  ".join(counts),
        )


def _format_smallest_size(smallest: CaseResult | None, by_size: Sequence[CaseResult]) -> str:
    has_trials = any(result.tried for result in by_size)
    if by_size[0].size is None:
        return "caught" if smallest else "not caught" if has_trials else "not tried"
    if smallest is None:
        return "none of these" if has_trials else "none tried"
    unit = f" {smallest.unit}" if smallest.unit and smallest.kind != "gain" else ""
    return f"{_format_size(smallest)}{unit}{' or less' if smallest is by_size[0] else ''}"


def _format_size(result: CaseResult) -> str:
    return "" if result.size is None else format(result.size, ".0%" if result.kind == "gain" else "g")


def _format_optional(value: float | None, format_spec: str) -> str:
    return "-" if value is None else format(value, format_spec)
