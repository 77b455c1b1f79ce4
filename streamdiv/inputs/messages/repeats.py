"""Detection of a cached report that a bridge publishes again, without a timestamp, for a device that may be dead."""

from dataclasses import dataclass

from streamdiv.core.times import SECOND, WEEK

_RESEND_PERIOD = 60 * SECOND  # after a bridge comes online; its extensions start before it sends the cache
_MIN_REPORT_COUNT = 8  # from which the intervals are known, as for silence alerts
_OVERDUE_INTERVALS = 4  # at least the timeout of a silence alert, so that dropping a report cannot cause one
_MAX_JITTER = 0.1  # the relative difference between two intervals of a periodic sender
_MIN_REGULAR_COUNT = 3  # equal long intervals that show a slow heartbeat, as restarts rarely do


@dataclass(slots=True)
class ReportHistory:
    """One device's last report, and its intervals in microseconds."""

    digest: int = 0
    link_quality: int | None = None
    arrival: int = 0
    report_count: int = 0
    last_interval: int = 0
    longest_interval: float = 0
    second_longest_interval: float = 0
    regular_count: int = 0
    """How many intervals in a row have equaled `last_interval`, including itself."""
    is_overdue: bool = False

    def check_cached(self, digest: int, link_quality: int | None, arrival: int, bridge_online_time: int) -> bool:
        """Record a report whose values have the hash `digest`, and return whether it is a cached copy.

        A copy equals the previous report, apart from a missing `link_quality`. An equal report counts as one if it is
        the first after the bridge came online, or if the device is overdue and has not resumed at regular intervals.
        """
        interval = arrival - self.arrival if self.arrival else 0
        is_equal = digest == self.digest and link_quality in (None, self.link_quality)
        is_announced = self.arrival <= bridge_online_time <= arrival <= bridge_online_time + _RESEND_PERIOD
        is_regular = abs(interval - self.last_interval) <= _MAX_JITTER * interval
        is_late = (
            self.report_count >= _MIN_REPORT_COUNT and interval > _OVERDUE_INTERVALS * self.second_longest_interval
        )
        self.regular_count = self.regular_count + 1 if is_regular and not is_announced else 1
        has_resumed = self.regular_count >= _MIN_REGULAR_COUNT or (self.regular_count > 1 and not is_late)
        self.is_overdue = is_equal and (self.is_overdue or is_late) and not has_resumed
        self.digest, self.arrival, self.last_interval = digest, arrival, interval
        if is_equal and (is_announced or self.is_overdue):
            return True
        self.link_quality = link_quality
        self._learn_interval(max(interval, 0))
        return False

    def _learn_interval(self, interval: int) -> None:
        """An interval counts as usual once it has occurred twice, and is remembered for about a week."""
        decay = WEEK / (WEEK + interval)
        longest = self.longest_interval * decay
        self.second_longest_interval = max(self.second_longest_interval * decay, min(interval, longest))
        self.longest_interval = max(longest, interval)
        self.report_count += 1
