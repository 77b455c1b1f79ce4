"""Exponential backoff for retries."""

import random

_MIN_JITTER_FACTOR = 0.5  # spreads the retries, yet keeps at least half of each delay


class Backoff:
    """Retry delays in seconds that double up to `max_delay`, with jitter so that clients do not retry in step."""

    def __init__(self, initial_delay: float = 0.25, max_delay: float = 30.0) -> None:
        self._initial_delay = self._delay = initial_delay
        self._max_delay = max_delay

    def next_delay(self) -> float:
        delay, self._delay = self._delay, min(2 * self._delay, self._max_delay)
        return delay * random.uniform(_MIN_JITTER_FACTOR, 1.0)

    def reset(self) -> None:
        self._delay = self._initial_delay
