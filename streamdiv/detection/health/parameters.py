"""Parameters of the health checks."""

from typing import NamedTuple

from streamdiv.core.times import DAY, HOUR
from streamdiv.detection.state.slots import HOP_SLOTS, WINDOW_SLOTS


class HealthParameters(NamedTuple):
    memory_samples: int = 48 * WINDOW_SLOTS
    """The memory of the running moments: several days at usual windows."""
    max_summary_series: int = 128
    """A larger site is summarized from a regular subsample."""
    min_peers: int = 3
    """With fewer series, a median does not tell which one is wrong."""
    min_correlation_samples: int = 8
    """Changes after which a series' correlation with the site is used."""
    coherence: float = 0.7
    """The median correlation with the site at which a feature's sensors are expected to move together."""

    flatline_changes: float = 0.75 * WINDOW_SLOTS
    """A constant value is a fault only once a working sensor would have changed this many times."""
    flatline_resolution_steps: float = 10.0
    """The peers' median must meanwhile have moved by this many quantization steps, and by the next fraction."""
    flatline_range_fraction: float = 0.15
    """Of the typical series' range."""
    flatline_hold_ratio: float = 4.0
    """Without such peers, the value must be held this many times longer than the series ever held one."""
    flatline_calm_factor: float = 2.0
    """Beside working peers that have hardly moved, it must also have missed this many times more changes."""
    saturation_duration: int = 8 * HOUR
    """Microseconds for which a series may stay at an extreme, as an inverter does when it clips at noon."""
    saturation_margin: float = 0.02
    """A value within this fraction of the series' range from either end is at an extreme."""
    saturation_range_fraction: float = 0.5
    """After that it is a fault if the peers' median has been this fraction of the typical series' range away."""

    outage_coherence: float = 0.9
    """Zero is a fault only where sensors follow each other this closely. Elsewhere it is calm air or an idle load."""
    zero_fraction: float = 0.01
    """A value below this fraction of the working peers' median counts as zero."""
    production_fraction: float = 0.1
    """The peers are producing when their median exceeds this fraction of its peak; at dawn they start unevenly."""
    outage_samples: int = 3
    """Fewer zeros in a row fail, but open no incident."""
    max_idle_rate: float = 0.25
    """If sensors are at zero more often than this while others produce, they are loads that cycle."""

    jump_ranges: float = 1.25
    """A jump exceeds this multiple of the typical series' whole range, and the next multiple of its mean step."""
    jump_steps: float = 30.0
    """Student's t with 3 degrees of freedom passes this about once in 100,000 samples."""
    jump_samples: int = 3
    """A jump that returns within this many samples is a spike. One that stays constant for as long is a sentinel."""
    spike_count: int = 3
    """Spikes that make a fault, if they recur."""

    recurrence: int = 2 * DAY
    """Microseconds, or `recurrence_windows` if longer. A fault that returns within this time is the same problem."""
    recurrence_windows: int = 4
    hold_slots: int = HOP_SLOTS // 2
    """An episode lasts this long after its first good sample, so that it does not flap."""
    recurring_hold_slots: int = WINDOW_SLOTS * 3 // 4
    """The same for a fault that has recurred."""


PARAMETERS = HealthParameters()
