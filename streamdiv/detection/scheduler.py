"""The loop over closed slots: what happens in each slot, and at each tick."""

from typing import NamedTuple

import numpy as np

from streamdiv.core.alerts import Alert
from streamdiv.core.times import DAY, HOUR, SECOND
from streamdiv.detection.incidents.anomalies import AnomalyTracker
from streamdiv.detection.incidents.models import Incident
from streamdiv.detection.incidents.silences import SilenceTracker
from streamdiv.detection.ingest.buffer import ReadingBuffer, get_pending_values
from streamdiv.detection.ingest.clock_steps import detect_forward_jump
from streamdiv.detection.ingest.outputs import CLOCK, GROUP_CURSORS, SENSOR_CLOCKS
from streamdiv.detection.ingest.release import open_next_slot
from streamdiv.detection.ingest.window_selection import find_longer_window
from streamdiv.detection.pipeline import Pipeline
from streamdiv.detection.reporting.annotations import Annotator
from streamdiv.detection.reporting.evidence import build_evidence
from streamdiv.detection.reporting.group_scores import record_group_scores
from streamdiv.detection.results import Evidence, Output, Tick
from streamdiv.detection.stage import Step
from streamdiv.detection.state.slots import FOREVER, HOP_SLOTS, NEVER, WINDOW_SLOTS
from streamdiv.detection.state.tables import Indices
from streamdiv.numerics.jit import pin_signature


class SchedulerParameters(NamedTuple):
    opening_evidence_slots: int = 5 * HOP_SLOTS
    """Evidence is saved this long after an incident opens, while the ring buffer still holds its onset."""
    expiry_interval_slots: int = 4 * WINDOW_SLOTS
    """Between searches for expired sensors, and between reviews of an automatic window."""
    automatic_window_retention: int = 3 * HOUR
    """Microseconds. With an automatic window no sensor expires sooner, so that an hourly one can show its period."""
    max_gap: int = 7 * DAY
    """Microseconds. A longer gap of the whole site never counts toward expiry, even if its silence was reported."""
    max_heartbeat_interval: int = 30 * SECOND
    """Microseconds. After a longer one, the detector was not listening."""


PARAMETERS = SchedulerParameters()


class Scheduler:
    def __init__(
        self,
        buffer: ReadingBuffer,
        pipeline: Pipeline,
        anomalies: AnomalyTracker,
        silences: SilenceTracker,
        annotate: bool,
    ) -> None:
        self._buffer, self._pipeline, self._anomalies, self._silences = buffer, pipeline, anomalies, silences
        self._state, self._clock = pipeline.state, pipeline.clock
        self._annotator = Annotator(pipeline) if annotate else None
        self.longer_window: int | None = None
        """Set when the automatic window has turned out too short. The detector then restarts with this one."""

    def process_closed_slots(self, output: Output, should_flush: bool = False, was_listening: bool = False) -> None:
        """Advance each group through the slots that have closed for it, skipping those without work."""
        pipeline, state, clock = self._pipeline, self._state, self._clock.record
        pipeline.refresh_bindings()
        values, start, open_slot = self._buffer.release_values(should_flush), 0, pin_signature(open_next_slot)
        while True:
            slot, stop, are_all_active, is_on_time, gap_slots = open_slot(
                state[CLOCK], state[GROUP_CURSORS], values, start
            )
            if slot == FOREVER:
                break
            if is_on_time and gap_slots > HOP_SLOTS:
                self._handle_gap(slot, gap_slots, output)
            if stop > start:
                pipeline.add_values(values[start:stop], slot)
            index = pipeline.index
            executor = index.executor if are_all_active else index.get_executor(state[GROUP_CURSORS]["is_active"])
            self._run_step(Step(slot, executor, is_on_time), output)
            if self._annotator and stop > start:
                output.annotations.append(self._annotator.annotate_values(values[start:stop], slot))
            start = stop
        closed_slot = self._clock.closed_slot
        if gap_slots > HOP_SLOTS and clock["last_heartbeat_time"] != NEVER:
            if was_listening:
                output.alerts += self._silences.review_sensors(closed_slot)
            else:
                self._handle_gap(closed_slot, gap_slots, output)
        if closed_slot - int(clock["expiry_slot"]) >= PARAMETERS.expiry_interval_slots:
            self._review_window()
            self._expire_series(output)

    def process_heartbeat(self, now: int, output: Output) -> None:
        """Record a heartbeat at the wall-clock time `now`, and do what cannot wait for more readings."""
        clock = self._clock.record
        interval = int(now - clock["last_heartbeat_time"])
        interval = interval if 0 <= interval <= PARAMETERS.max_heartbeat_interval else 0
        clock["last_heartbeat_time"] = now
        clock["listening_time"] += interval
        if self._buffer.follow_wall_clock(now):
            self.process_closed_slots(output, was_listening=interval > 0)
        if (closed_slot := self._clock.closed_slot) == NEVER:
            return
        if closed_slot == clock["last_heartbeat_slot"]:
            clock["stall_duration"] += interval
        else:
            clock["last_heartbeat_slot"], clock["stall_duration"] = closed_slot, 0
            if change := detect_forward_jump(clock, now):
                output.clock_changes.append(change)
        if clock["delayed_count"] and clock["stall_duration"] > self._clock.window // 4:
            self.process_closed_slots(output, should_flush=True)
        if (stalled_slots := self._clock.to_slots(int(clock["stall_duration"]))) > 0:
            output.alerts += self._silences.review_sensors(closed_slot + stalled_slots)

    def evict_features(self, rows: Indices, output: Output) -> None:
        """Forget the features `rows`."""
        output.evicted_features += [self._state.feature_names[row] for row in rows.tolist()]
        self._pipeline.registry.remove_features(rows)
        self._apply_removals(output)

    def remove_sensors(self, rows: Indices, output: Output) -> None:
        """Forget the sensors `rows`. Their pending values are annotated as not evaluated."""
        pending = get_pending_values(self._state)
        if self._annotator and len(values := pending[np.isin(pending["sensor"], rows)]):
            output.annotations.append(self._annotator.annotate_values(values, self._clock.closed_slot + 1))
        self._pipeline.registry.remove_sensors(rows)
        self._pipeline.registry.free_unused_rows()
        self._apply_removals(output)

    def drop_freed_rows(self, output: Output) -> None:
        """Resolve the incidents that concern only sensors that no longer exist."""
        output.alerts += self._anomalies.drop_freed_rows(self._clock.closed_slot)
        output.alerts += self._silences.drop_freed_rows(self._clock.closed_slot)

    def _handle_gap(self, slot: int, gap_slots: int, output: Output) -> None:
        """In a recording, a gap of the whole site is a silence. Live, it means that the detector was not listening."""
        if self._silences.are_most_overdue(slot):
            if self._clock.record["last_heartbeat_time"] == NEVER:
                output.alerts += self._silences.review_sensors(slot - 1, uses_pending=False)
            self._clock.record["resume_slot"] = slot
        elif self._silences.silences and gap_slots > self._clock.to_slots(PARAMETERS.max_gap):
            self._clock.record["resume_slot"] = slot

    def _run_step(self, step: Step, output: Output) -> None:
        pipeline = self._pipeline
        is_urgent = pipeline.process_slot(step)
        if step.slot % HOP_SLOTS == 0:
            pipeline.score_tick(step)
            self._review_scores(step.executor.group_features, step, output)
            self._emit_tick(step, output)
            if step.is_on_time:
                output.alerts += self._silences.review_sensors(step.slot)
            pipeline.learn(step)
        elif is_urgent:
            self._review_scores(pipeline.score_between_ticks(step), step, output)
            output.alerts += self._silences.review_recoveries(step.slot)

    def _emit_tick(self, step: Step, output: Output) -> None:
        index, time = self._pipeline.index, self._clock.to_time(step.slot)
        scores, is_new = record_group_scores(self._state, index, step.executor.group_features, step.slot)
        if step.is_on_time:
            output.ticks.append(Tick(time, index.group_names, scores[index.groups]))
        elif len(rows := index.groups[np.flatnonzero(is_new[index.groups])]):
            output.ticks.append(Tick(time, tuple(self._state.group_names[row] for row in rows.tolist()), scores[rows]))

    def _review_scores(self, rows: Indices, step: Step, output: Output) -> None:
        slot = step.slot
        is_delayed = not step.is_on_time and self._clock.closed_slot - slot > HOP_SLOTS
        for alert, incident in self._anomalies.review_scores(rows, slot, slot % HOP_SLOTS == 0, is_delayed):
            output.alerts.append(alert)
            output.evidence[alert.id, alert.seq] = self._select_evidence(alert, incident)
        for incident in self._anomalies.incidents:
            is_due = step.is_on_time and slot - incident.opened_slot >= PARAMETERS.opening_evidence_slots
            if is_due and incident.last_alert and incident.opening_evidence is None:
                incident.opening_evidence = build_evidence(self._state, incident)

    def _select_evidence(self, alert: Alert, incident: Incident) -> Evidence:
        """The last alert of a long incident shows its onset, which has left the ring buffer by then."""
        is_long = self._clock.closed_slot - incident.opened_slot > 2 * WINDOW_SLOTS
        opening = incident.opening_evidence if alert.status == "resolved" and is_long else None
        return opening or build_evidence(self._state, incident)

    def _expire_series(self, output: Output) -> None:
        slot = self._clock.closed_slot
        self._clock.record["expiry_slot"] = slot - slot % PARAMETERS.expiry_interval_slots
        min_retention = 0 if self._pipeline.settings.window else PARAMETERS.automatic_window_retention
        if self._pipeline.registry.expire_series(self._pipeline.index, slot, min_retention):
            self._apply_removals(output)

    def _apply_removals(self, output: Output) -> None:
        self._buffer.reload_names()
        self._pipeline.rebuild_index()
        self.drop_freed_rows(output)

    def _review_window(self) -> None:
        if not self._pipeline.settings.window:
            self.longer_window = find_longer_window(self._state[SENSOR_CLOCKS], self._clock.window)
