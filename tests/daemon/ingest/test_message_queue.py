"""Batching. A broker whose in-flight window is full sends no more, so the queue must then stop waiting."""

import asyncio

from streamdiv.daemon.ingest.message_queue import MessageQueue

LONG_TIMEOUT = 3600.0


def put_messages(queue, count, broker="main", qos=1):
    for packet_id in range(1, count + 1):
        queue.put_message(("sensors/hall/t1", b"{}", 0, False, broker), broker, packet_id * qos)


async def is_batch_immediate(queue):
    task = asyncio.create_task(queue.take_batch(LONG_TIMEOUT, LONG_TIMEOUT))
    for _ in range(10):
        await asyncio.sleep(0)
    return not task.cancel()


async def test_batch_target_grows_to_observed_window():
    queue = MessageQueue()
    put_messages(queue, 19)
    assert not await is_batch_immediate(queue)
    put_messages(queue, 41)
    assert await is_batch_immediate(queue)
    put_messages(queue, 59)
    assert not await is_batch_immediate(queue)
    put_messages(queue, 1)
    assert await is_batch_immediate(queue)


async def test_batch_target_shrinks_after_one_smaller_batch():
    queue = MessageQueue()
    put_messages(queue, 100)
    await queue.take_batch(LONG_TIMEOUT, LONG_TIMEOUT)
    put_messages(queue, 20)
    await queue.take_batch(LONG_TIMEOUT, linger_seconds=0)
    put_messages(queue, 20)
    assert await is_batch_immediate(queue)


async def test_batch_target_ignores_qos_0_and_follows_smallest_broker_window():
    queue = MessageQueue()
    put_messages(queue, 20)
    put_messages(queue, 100, qos=0)
    put_messages(queue, 100, broker="other")
    await queue.take_batch(LONG_TIMEOUT, LONG_TIMEOUT)
    put_messages(queue, 20)
    assert await is_batch_immediate(queue)
