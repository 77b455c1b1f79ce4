"""Groups divided into partitions that fit a core's cache and run in parallel. Partitioning changes no result."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from typing import Any, cast

import numpy as np

from streamdiv.detection.state.tables import Indices

_MIN_PARTITION_SERIES = 750  # with fewer, waking a thread costs more than it saves


@dataclass(frozen=True, slots=True)
class Partition:
    """The rows of some whole groups."""

    sensor_series: Indices
    series: Indices
    """`sensor_series`, and the site medians that are scored."""
    group_features: Indices
    feature_blocks: Indices
    _scratch: dict[Callable[[], Any], Any] = field(default_factory=dict)

    def get_scratch[Scratch](self, allocate: Callable[[], Scratch]) -> Scratch:
        """Return this partition's result of `allocate`, so that kernels neither allocate nor share memory."""
        if allocate not in self._scratch:
            self._scratch[allocate] = allocate()
        return cast(Scratch, self._scratch[allocate])


class PartitionExecutor:
    """Works on its partitions with up to `threads` threads."""

    def __init__(self, partitions: list[Partition], threads: int | None) -> None:
        self.partitions = partitions
        self.group_features = np.sort(np.concatenate([partition.group_features for partition in partitions]))
        self._worker_count = min(threads or os.process_cpu_count() or 1, len(partitions)) - 1

    def map_items[Item, Result](self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Call `function` on `items`, one for each partition, and return the results in any order."""
        if not self._worker_count:
            return [function(item) for item in items]
        queue, results = iter(items), []

        def drain_queue() -> None:
            results.extend([function(item) for item in queue])

        workers = [_get_thread_pool().submit(drain_queue) for _ in range(self._worker_count)]
        drain_queue()
        for worker in workers:
            if not worker.cancel():  # a worker that has not started is not needed, and after a fork it never starts
                worker.result()
        return results


def assign_partitions(series_counts: Indices) -> Indices:
    """Return the partition number of each group, given its number of series."""
    partition_count = max(int(series_counts.sum()) // _MIN_PARTITION_SERIES, 1)
    offsets = np.cumsum(series_counts) - series_counts
    return np.unique(offsets * partition_count // max(series_counts.sum(), 1), return_inverse=True)[1]


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="streamdiv")
