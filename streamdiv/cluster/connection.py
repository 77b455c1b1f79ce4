"""Connecting to a running Ray cluster."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from streamdiv.core.errors import UserError
from streamdiv.web.settings import split_address

_CONNECT_TIMEOUT_SECONDS = 10


@contextmanager
def connect_to_ray(address: str) -> Iterator[None]:
    """Connect to the cluster whose head node is at `address`, which is `HOST:PORT` or `auto`.

    It never starts a cluster, which would listen on every interface. Import the modules that need Ray inside the
    block, after the check that Ray is installed.
    """
    if sys.version_info >= (3, 15) and not find_spec("ray"):
        raise UserError("--cluster needs Ray, which has no build for Python 3.15: install streamdiv[cluster] on 3.14")
    if not (find_spec("ray") and find_spec("psycopg")):
        raise UserError("--cluster needs Ray and psycopg: install streamdiv[cluster]")
    if address != "auto":
        _check_reachable(address)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    sigterm_handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise UserError(
            f"cannot join the Ray cluster at {address}; this machine must be one of its nodes, and have its token: "
            + str(error).partition("\n")[0]
        ) from None
    signal.signal(signal.SIGTERM, sigterm_handler)  # `ray.init` replaces the handler
    try:
        yield
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Fail early, because Ray retries an unreachable `address` for minutes."""
    try:
        socket.create_connection(split_address(address), timeout=_CONNECT_TIMEOUT_SECONDS).close()
    except UserError:
        raise UserError("--cluster takes `auto`, or the Ray head's address, like head:6379") from None
    except OSError as error:
        raise UserError(f"cannot reach the Ray cluster at {address}: {error.strerror or error}") from None
