import asyncio
from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest

from streamdiv.core.cache import LIFETIME_FACTOR, MAX_ENTRIES, CostAwareCache


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("streamdiv.core.cache.time", clock)
    return clock


@pytest.fixture
def compute(clock):
    """Takes 2 s of `clock`, and returns the number of its earlier calls."""
    calls = count()

    async def compute_value():
        await asyncio.sleep(0)
        clock.now += 2
        return next(calls)

    return compute_value


@pytest.mark.parametrize(("max_lifetime", "lifetime"), [(100, 2 * LIFETIME_FACTOR), (5, 5)])
async def test_lifetime_is_proportional_to_compute_time(clock, compute, max_lifetime, lifetime):
    cache = CostAwareCache(max_lifetime)
    assert await cache.get("key", compute) == 0
    clock.now += lifetime
    assert await cache.get("key", compute) == 0
    clock.now += 0.1
    assert await cache.get("key", compute) == 1


async def test_entry_does_not_expire_while_version_is_unchanged(clock, compute):
    async def compute_with_cost():
        return await compute(), 1

    get_value = partial(CostAwareCache().get_measured, "key", compute_with_cost)
    assert [await get_value(version=1), await get_value(version=2)] == [0, 0]
    clock.now += 1000
    assert [await get_value(version=1), await get_value(version=2)] == [0, 1]


async def test_canceled_caller_does_not_cancel_shared_computation(compute):
    cache = CostAwareCache()
    first, second = (asyncio.create_task(cache.get("key", compute)) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    assert [await second, await compute()] == [0, 1]


async def test_errors_are_not_cached(compute):
    async def raise_error():
        raise KeyError

    cache = CostAwareCache()
    with pytest.raises(KeyError):
        await cache.get("key", raise_error)
    assert await cache.get("key", compute) == 0


async def test_entry_count_is_bounded():
    async def compute_with_cost(value):
        return value, 3600

    cache = CostAwareCache()
    for key in range(MAX_ENTRIES + 1):
        await cache.get_measured(key, partial(compute_with_cost, "old"))
    assert await cache.get_measured(0, partial(compute_with_cost, "new")) == "new"
