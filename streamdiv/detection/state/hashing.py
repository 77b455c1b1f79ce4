"""Deterministic hashes, which replace random numbers in the detector."""

from hashlib import blake2b

import numpy as np

from streamdiv.core.names import fold_name
from streamdiv.numerics.jit import inline_kernel


def get_sort_key(*parts: str | None) -> tuple[str, ...]:
    """Return a key that orders names by their folded `parts`, and by their spelling only to break ties."""
    names = [part or "" for part in parts]
    return *map(fold_name, names), *names


def hash_name(*parts: str) -> int:
    """Return a 56-bit hash of the folded `parts`, so that no score depends on their spelling."""
    return hash_exact_name(*map(fold_name, parts))


def hash_exact_name(*parts: str) -> int:
    """Return a 56-bit hash of `parts` as they are spelled."""
    return int.from_bytes(blake2b("\0".join(parts).encode(errors="replace"), digest_size=7).digest())


@inline_kernel
def hash_pair(first: int | np.uint64, second: int | np.uint64) -> np.uint64:
    bits = (np.uint64(first) ^ np.uint64(second)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return bits ^ (bits >> np.uint64(32))
