"""Repetition of unchanged values, which makes report by exception look like periodic reporting.

A device thus has readings exactly while it is online, and the detector's silence timeout needs no special case.
"""

import heapq
from collections.abc import Collection
from itertools import count
from typing import NamedTuple

from streamdiv.core.times import SECOND
from streamdiv.inputs.messages.sparkplug.network import Device, Network, Node, Row


class HoldParameters(NamedTuple):
    min_interval: int = SECOND // 100
    """Microseconds. Bounds the work for a device that publishes in bursts."""
    overdue_ratio: float = 1.25
    """A value is repeated once it is this many intervals old, so that a periodic metric with jitter never is."""
    max_growth: float = 1.25
    """From one interval to the next. The silence timeout is a multiple of earlier intervals, and must keep up."""
    idle_interval: int = SECOND
    """Microseconds. The repetition of a faster metric slows down to this while it does not change."""
    interval_memory: int = 8
    """Messages in the running mean of the interval."""
    initial_intervals: int = 3
    """After this many, an interval is clipped to `max_interval_ratio` times the mean."""
    max_interval_ratio: int = 2
    max_backfill_intervals: int = 64
    """A longer step of the clock is skipped, not filled with repetitions."""
    max_listening_gap: int = 30 * SECOND
    """Microseconds. After a longer time without a call, messages may have been missed, and the gap is not filled."""
    max_clock_drift: float = 0.001
    """How fast the nodes' clocks may fall behind the arrival times."""


PARAMETERS = HoldParameters()


class HoldScheduler:
    """Runs one timer for each device, at the interval at which that device usually publishes.

    The timers follow the most advanced node clock that is not ahead of the arrival times. That is the wall clock in
    a live plant, and the recording's clock if old traffic is played back. A node that is ahead adds its `clock_lead`.
    """

    def __init__(self, network: Network) -> None:
        self._network = network
        self._timers: list[tuple[int, int, Node, Device]] = []
        self._tie_breaker = count()
        self._last_wall_time = self._last_observation_time = self._resume_time = 0

    def get_node_time(self, node: Node, wall_time: int) -> int:
        return wall_time - (self._network.clock_lag or 0) + node.clock_lead

    def observe_timestamp(self, node: Node, timestamp: int, arrival: int, is_birth: bool) -> None:
        """Update the clocks from the newest `timestamp` in a live message. Those of a birth may be old."""
        lag, previous_lag = max(arrival - timestamp, 0), self._network.clock_lag
        if previous_lag is not None:
            elapsed = 0 if is_birth else max(arrival - (self._last_observation_time or arrival), 0)
            lag = min(lag, previous_lag + int(PARAMETERS.max_clock_drift * elapsed))
        self._network.clock_lag, self._last_observation_time = lag, arrival
        node.clock_lead = max(timestamp - arrival, 0)

    def record_changes(self, node: Node, device: Device, names: Collection[str], time: int, is_birth: bool) -> None:
        """Record that the metrics `names` were reported at the node's `time`, and start the device's timer."""
        change_times = device.change_times
        # Intervals are measured for each metric, because one scan may be published as several messages.
        previous_time = max(filter(None, map(change_times.get, names)), default=0)
        if previous_time and time > previous_time and not is_birth:
            self._learn_interval(device, time - previous_time)
        if is_birth:  # it is not in step with the scans, so the time until the next one is not an interval
            change_times.clear()
            device.hold_times = dict.fromkeys(names, time)
        else:
            change_times.update(dict.fromkeys(names, time))
        self.start_timer(node, device, time - node.clock_lead + self._get_timer_interval(device))

    def start_timer(self, node: Node, device: Device, time: int = 0) -> None:
        """Make the timer of `device` expire no later than `time`."""
        if device.next_hold_time is None or time < device.next_hold_time:
            device.next_hold_time = time
            heapq.heappush(self._timers, (time, next(self._tie_breaker), node, device))

    def release_holds(self, wall_time: int) -> list[Row]:
        """Return the repetitions that are due before `wall_time`, oldest first."""
        now, timers = wall_time - (self._network.clock_lag or 0), self._timers
        has_gap = wall_time - self._last_wall_time > PARAMETERS.max_listening_gap
        if has_gap or now < self._resume_time:  # the first timestamp may have set the clock back
            self._resume_time = now
        self._last_wall_time = wall_time
        rows: list[Row] = []
        while timers and timers[0][0] < now:
            time, _, node, device = heapq.heappop(timers)
            if time != device.next_hold_time:  # an earlier timer replaced it
                continue
            device.next_hold_time = None
            if not (node.is_online and device.values):
                continue
            max_backfill = PARAMETERS.max_backfill_intervals * self._get_timer_interval(device)
            if time < self._resume_time or now - time > max_backfill:
                self.start_timer(node, device, now)
            else:
                rows += self._hold_values(device, time + node.clock_lead)
                self.start_timer(node, device, time + self._get_timer_interval(device))
        return rows

    def _hold_values(self, device: Device, time: int) -> list[Row]:
        interval = self._get_hold_interval(device)
        overdue_time, values = time - PARAMETERS.overdue_ratio * interval, {}
        for name, value in device.values.items():
            if (change_time := device.change_times.get(name, 0)) > overdue_time:
                continue
            if (hold_time := device.hold_times.get(name, 0)) > overdue_time and not device.hold_interval:
                continue  # its birth is still recent
            backoff = min((PARAMETERS.max_growth - 1) * (hold_time - change_time), PARAMETERS.idle_interval)
            if abs(time - hold_time) >= backoff:
                values[name], device.hold_times[name] = value, time
        if values or device.hold_interval:
            device.hold_interval = min(int(PARAMETERS.max_growth * interval), device.mean_interval or interval)
        return device.build_rows(time, values) if values else []

    def _get_hold_interval(self, device: Device) -> int:
        interval = device.hold_interval or self._network.typical_interval or device.max_hold_interval
        return max(min(interval, device.max_hold_interval), PARAMETERS.min_interval)

    def _get_timer_interval(self, device: Device) -> int:
        """Until any device has provided an interval, the timer polls for one."""
        interval = self._get_hold_interval(device)
        is_known = device.hold_interval or self._network.typical_interval
        return interval if is_known else min(interval, PARAMETERS.idle_interval)

    def _learn_interval(self, device: Device, interval: int) -> None:
        if device.interval_count >= PARAMETERS.initial_intervals:
            interval = min(interval, PARAMETERS.max_interval_ratio * device.mean_interval)
        interval = max(min(interval, device.max_hold_interval), PARAMETERS.min_interval)
        device.interval_count = min(device.interval_count + 1, PARAMETERS.interval_memory)
        device.mean_interval += (interval - device.mean_interval) // device.interval_count
        device.hold_interval = min(device.hold_interval or device.mean_interval, device.mean_interval)
        typical = self._network.typical_interval or interval
        self._network.typical_interval = typical + (interval - typical) // PARAMETERS.interval_memory
