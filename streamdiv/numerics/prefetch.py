"""Software prefetching. On a large site, the tables exceed the CPU cache and every row access would miss it."""

# Numba's interface for extensions has no annotations.
# mypy: allow-untyped-calls

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from streamdiv.numerics.jit import inline_kernel
from streamdiv.numerics.simd import get_item_pointer

_PREFETCH_DISTANCE_ROWS = 16
CACHE_LINE_BYTES = 64
_INT = ir.IntType(32)
_READ_ACCESS, _MAX_LOCALITY, _DATA_CACHE = _INT(0), _INT(3), _INT(1)


def _define_prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Prefetch every cache line of the record `array[index]`. `index` is a tuple, and may be out of bounds."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        item = builder.bitcast(get_item_pointer(context, builder, signature, values), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [item.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for offset in range(0, context.get_abi_sizeof(context.get_data_type(array.dtype)), CACHE_LINE_BYTES):
            builder.call(function, [builder.gep(item, [_INT(offset)]), _READ_ACCESS, _MAX_LOCALITY, _DATA_CACHE])

    return types.void(array, index), generate_code


prefetch = cast(Callable[[Any, tuple[int, ...]], None], intrinsic(_define_prefetch))


@inline_kernel
def prefetch_ahead(table: Any, rows: Any, index: int) -> None:
    """Prefetch a later row for a loop that is at `table[rows[index]]`. Hardware prefetchers miss long strides."""
    prefetch(table, (rows[min(index + _PREFETCH_DISTANCE_ROWS, len(rows) - 1)],))
