"""The order in which a plan runs its tasks."""

import numpy as np
import pytest

from streamdiv.detection.state.partitions import Partition, PartitionExecutor
from streamdiv.detection.state.plan import Plan


@pytest.mark.parametrize("partition_count", [1, 5])
def test_site_tasks_and_barriers_separate_the_partitions_tasks(partition_count):
    partitions = [Partition(*[np.array([index])] * 4) for index in range(partition_count)]
    plan, calls = Plan(PartitionExecutor(partitions, threads=3)), []
    plan.add_tasks(lambda partition: lambda slot: calls.append("first") or partition is partitions[-1])
    plan.add_barrier()
    plan.add_tasks(lambda partition: lambda slot: calls.append("second"))
    plan.add_site_task(calls.append)
    plan.add_tasks(lambda partition: (lambda slot: calls.append("last")) if partition is partitions[0] else None)
    assert plan.run_tasks(7)
    assert calls == ["first"] * partition_count + ["second"] * partition_count + [7, "last"]
