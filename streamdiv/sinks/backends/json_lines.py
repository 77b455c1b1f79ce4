"""The sink that appends alerts to a JSON Lines file."""

import asyncio
import os
import re
import stat
from pathlib import Path

from streamdiv.core.alerts import Alert
from streamdiv.sinks.base import Sink, SinkError
from streamdiv.sinks.settings import JsonLinesSettings


class JsonLinesSink(Sink):
    def __init__(self, settings: JsonLinesSettings) -> None:
        if settings.path.is_dir():
            raise SinkError(f"{settings.path} is a directory; `path` must name a file")
        self._path, self._descriptor = settings.path, _parse_descriptor(settings.path)

    async def send_alert(self, alert: Alert) -> None:
        try:
            await asyncio.to_thread(self._append_line, alert.model_dump_json().encode() + b"\n")
        except OSError as error:
            raise SinkError(f"cannot write to {self._path}: {error.strerror}") from None

    def _append_line(self, line: bytes) -> None:
        if self._descriptor is not None:  # its path cannot be opened if it is a socket, as under systemd
            with open(self._descriptor, "wb", closefd=False) as stream:
                stream.write(line)
            return
        # Reopened for each alert, so that the file can be rotated while the daemon runs.
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a+b", buffering=0) as file:
            file_stat = os.fstat(file.fileno())
            if not stat.S_ISREG(file_stat.st_mode):  # such as a named pipe
                file.write(line)
                return
            if file_stat.st_size:
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":  # terminate a partial line left by a power failure
                    line = b"\n" + line
            try:
                while line:
                    line = line[file.write(line) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(file_stat.st_size)
                raise


def _parse_descriptor(path: Path) -> int | None:
    """Return the descriptor of this process that `path` names, if any."""
    if match := re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", path.as_posix()):
        return int(match[1])
    return {"/dev/stdout": 1, "/dev/stderr": 2}.get(path.as_posix())
