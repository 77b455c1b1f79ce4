"""Parameters of sampling."""

from typing import NamedTuple

from streamdiv.detection.state.slots import WINDOW_SLOTS


class SamplingParameters(NamedTuple):
    interval_memory: int = 256
    """Readings in the running means of a series' reporting behavior."""
    max_interval_ratio: int = 3
    """An interval is clipped to this multiple of the mean, so that an outage does not enter it."""
    long_interval_memory_slots: int = 50 * WINDOW_SLOTS
    """How long the longest intervals are remembered; at least a week, so that a weekend gap is."""
    hold_intervals: float = 1.5
    """A periodic value stays valid for this many mean intervals, which bridges jitter but not a lost reading."""
    max_hold_slots: int = 16 * WINDOW_SLOTS
    """The limit for a value that is reported on change."""
    on_change_interval_ratio: float = 1.5
    """A series that reports on change has long intervals of at least this multiple of its mean."""
    min_step_ratio: float = 1.5
    """A change below this multiple of the smallest one is one quantization step."""
    min_unit_step_rate: float = 0.1
    """A quantized series changes by one step in at least this fraction of readings."""
    min_unit_step_count: int = 8
    """Fewer such steps occur by chance in unquantized data."""
    max_repeat_ratio: float = 0.04
    """A periodic series repeats a value about as often as it moves by one step; one that reports on change does not."""
    max_repeat_rate: float = 0.002
    """A feature with fewer repeats than this is omitted when unchanged, if its omission rate is in the next range."""
    omission_rate_range: tuple[float, float] = (0.01, 0.5)
    irregular_interval_ratio: int = 2
    """A series whose longest interval exceeds this multiple of its mean is irregular."""
    small_sample_readings: int = 48
    """At this reading count the silence timeout of an irregular series is doubled."""
    silence_mean_intervals: int = 4
    """The silence timeout in mean intervals: three lost readings in a row are no alert."""
    silence_long_intervals: int = 3
    """The silence timeout in units of the second longest interval."""
    resolution_change_count: int = 16
    """After this many changes the smallest one estimates the resolution."""
    relative_precision: float = 1e-6
    """A smaller relative step is float32 rounding."""


PARAMETERS = SamplingParameters()
