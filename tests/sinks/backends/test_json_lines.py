import errno
import os
import socket

from streamdiv.core.alerts import Alert
from tests.sinks.helpers import make_alert, run_dispatcher, wait_until


def read_alerts(path):
    return [Alert.model_validate_json(line) for line in path.read_bytes().splitlines()]


async def test_file_can_be_rotated(tmp_path):
    path = tmp_path / "new" / "alerts.jsonl"
    async with run_dispatcher(sinks={"jsonl": {"path": path}}) as dispatcher:
        await dispatcher.commit_alerts(make_alert("a", summary="two\nlines"), make_alert("b"))
        rotated = path.rename(tmp_path / "alerts.1")
        await dispatcher.commit_alerts(make_alert("c"))
    assert (read_alerts(rotated), read_alerts(path)) == (
        [make_alert("a", summary="two\nlines"), make_alert("b")],
        [make_alert("c")],
    )


async def test_partial_line_does_not_corrupt_the_next(tmp_path):
    path = tmp_path / "alerts.jsonl"
    path.write_text('{"schema": 1, "id')
    async with run_dispatcher(sinks={"jsonl": {"path": path}}) as dispatcher:
        await dispatcher.commit_alerts(make_alert())
    assert path.read_text().splitlines() == ['{"schema": 1, "id', make_alert().model_dump_json()]


async def test_failed_write_is_rolled_back_and_retried(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "alerts.jsonl"
    async with run_dispatcher(sinks={"jsonl": {"path": path}}) as dispatcher:
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", raise_disk_full)
            await dispatcher.commit_alerts(make_alert())
            assert "No space left" in dispatcher.get_statuses()[0].error
        await wait_until(lambda: dispatcher.get_statuses()[0].delivered)
    assert read_alerts(path) == [make_alert()]


async def test_path_may_be_a_pipe():
    read_descriptor, write_descriptor = os.pipe()
    async with run_dispatcher(sinks={"jsonl": {"path": f"/dev/fd/{write_descriptor}"}}) as dispatcher:
        await dispatcher.commit_alerts(make_alert())
        assert dispatcher.get_statuses()[0].error is None
    assert Alert.model_validate_json(os.read(read_descriptor, 10_000)) == make_alert()
    os.close(read_descriptor)
    os.close(write_descriptor)


async def test_standard_output_may_be_a_socket():
    (reader, writer), original_descriptor = socket.socketpair(), os.dup(1)
    with reader, writer:
        os.dup2(writer.fileno(), 1)
        try:
            async with run_dispatcher(sinks={"jsonl": {"path": "/dev/stdout"}}) as dispatcher:
                await dispatcher.commit_alerts(make_alert())
                assert dispatcher.get_statuses()[0].error is None
        finally:
            os.dup2(original_descriptor, 1)
            os.close(original_descriptor)
        assert Alert.model_validate_json(reader.recv(10_000)) == make_alert()
