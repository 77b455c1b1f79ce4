"""The calls that make up a step, bound to their arguments once so that a slot costs little more than its kernels."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from streamdiv.detection.state.partitions import Partition, PartitionExecutor

type Task = Callable[[int], object]
"""Called with the slot. A true result means that something cannot wait for the next tick."""


class _Phase(NamedTuple):
    site_tasks: list[Task]
    partition_tasks: list[list[Task]]
    """By partition. They follow the site tasks, and keep a partition in its core's cache."""


class Plan:
    """The tasks of some stages for the groups of `executor`. It is valid until the stages are bound again."""

    def __init__(self, executor: PartitionExecutor, is_on_time: bool = True) -> None:
        self.executor, self.is_on_time = executor, is_on_time
        self._phases: list[_Phase] = []
        self._serial_tasks: list[Task] = []
        self.add_barrier()

    def add_barrier(self) -> None:
        """Make the later tasks wait until the earlier ones have finished in every partition."""
        self._phases.append(_Phase([], [[] for _ in self.executor.partitions]))

    def add_site_task(self, task: Task) -> None:
        """Add a task that runs alone: after all earlier tasks, and before all later ones."""
        if any(self._phases[-1].partition_tasks):
            self.add_barrier()
        self._phases[-1].site_tasks.append(task)
        self._serial_tasks.append(task)

    def add_tasks(self, create_task: Callable[[Partition], Task | None]) -> None:
        """Add a task for each partition that needs one. They may run in parallel, so each writes only its own rows."""
        for partition, tasks in zip(self.executor.partitions, self._phases[-1].partition_tasks, strict=True):
            if task := create_task(partition):
                tasks.append(task)
                self._serial_tasks.append(task)

    def run_tasks(self, slot: int) -> bool:
        """Return whether any task found something that cannot wait for the next tick."""
        if len(self.executor.partitions) == 1:
            return _run_tasks(self._serial_tasks, slot)
        results = []
        for site_tasks, partition_tasks in self._phases:
            results.append(_run_tasks(site_tasks, slot))
            results += self.executor.map_items(partial(_run_tasks, slot=slot), partition_tasks)
        return any(results)


def join_tasks(tasks: list[Task]) -> Task | None:
    """Return one task that runs all `tasks`, or None if there are none."""
    return partial(_run_tasks, tasks) if tasks else None


def _run_tasks(tasks: list[Task], slot: int) -> bool:
    return any([task(slot) for task in tasks])  # noqa: C419  (every task must run)
