"""Detecting readings that are delivered again, as after a broker restart or a lost acknowledgement."""

import numpy as np

from streamdiv.detection.state.tables import Entity, Row, Table, TableSpec
from streamdiv.numerics.jit import inline_kernel
from streamdiv.numerics.prefetch import prefetch

HORIZON = 65_536  # readings: the most that MQTT lets a broker have in flight
_CAPACITY = 2 * HORIZON

# Two open-addressing hash tables. When the newer is half full, the older is cleared and they swap roles.
FINGERPRINTS = TableSpec(Entity.SITE, "fingerprints", np.zeros((2, _CAPACITY), np.uint64))


@inline_kernel
def _get_generation(clock: Row) -> int:
    """Return the index of the newer table."""
    return int(clock.fingerprint_count // HORIZON % 2)


@inline_kernel
def _get_home_bucket(fingerprint: np.uint64) -> int:
    return int(np.int64(fingerprint >> np.uint64(32)) & (_CAPACITY - 1))


@inline_kernel
def prefetch_bucket(fingerprint_tables: Table, clock: Row, fingerprint: np.uint64) -> None:
    """Prefetch for `check_duplicate`, whose cache miss would be most of the cost of admitting a reading."""
    prefetch(fingerprint_tables, (_get_generation(clock), _get_home_bucket(fingerprint)))


@inline_kernel
def _find_bucket(table: Table, fingerprint: np.uint64) -> int:
    """Return the index that holds `fingerprint`, or else the empty one where it belongs."""
    bucket = _get_home_bucket(fingerprint)
    while table[bucket] != 0 and table[bucket] != fingerprint:
        bucket = (bucket + 1) & (_CAPACITY - 1)
    return int(bucket)


@inline_kernel
def check_duplicate(fingerprint_tables: Table, clock: Row, fingerprint: np.uint64, may_be_old: bool) -> bool:
    """Return whether `fingerprint` was seen before, and record it if not."""
    fingerprint |= np.uint64(1)  # zero marks an empty bucket
    generation = _get_generation(clock)
    newer, older = fingerprint_tables[generation], fingerprint_tables[1 - generation]
    bucket = _find_bucket(newer, fingerprint)
    if newer[bucket] or (may_be_old and older[_find_bucket(older, fingerprint)]):
        return True
    newer[bucket] = fingerprint
    clock.fingerprint_count += 1
    if clock.fingerprint_count % HORIZON == 0:
        for index in range(len(older)):
            older[index] = 0
    return False
