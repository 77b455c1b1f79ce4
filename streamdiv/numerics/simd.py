"""A Numba type for one SIMD register of float32 lanes, and its operations.

Numba vectorizes only innermost loops, and only long ones well. Neighbor searches and kernel sums have short inner
loops and are best vectorized across the outer loop. `Vector` expresses that explicitly. It has the `WIDTH` of the
target's registers, since a wider one would spill, so callers loop in steps of `WIDTH`. A vector supports `+`, `-` and
`*` with a vector or a scalar. The operations are callable only from compiled code, and do not check bounds.
"""

# Numba's interface for extensions has no annotations.
# mypy: allow-untyped-calls

import math
import operator
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba.core import cgutils, codegen, config, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable


def _detect_width() -> int:
    """Return the float32 lanes of a register on Numba's target: AVX-512, AVX, or else SSE and NEON."""
    configured = cast(Any, config).CPU_FEATURES
    features = (codegen.get_host_cpu_features() if configured is None else configured).split(",")
    return 16 if "+avx512f" in features else 8 if "+avx" in features else 4


WIDTH = _detect_width()
MAX_WIDTH = 16
"""Stored arrays are sized in multiples of this, so that their layout is the same on every target."""
type Vector = Any

_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)
_ALIGNMENT = ir.IntType(32)(4)  # bytes


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


_VECTOR = _VectorType()
register_model(_VectorType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _FLOATS))


def _create_intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(definition))


def _define_instruction(result_type: Any, emit: Callable[..., Any]) -> Callable[..., Any]:
    """Define an intrinsic that returns `result_type` from `emit(builder, *arguments)`. Scalars are broadcast."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = zip(cgutils.unpack_tuple(builder, values[0]), signature.args[0], strict=True)
        return emit(builder, *(_emit_vector(context, builder, value, numba_type) for value, numba_type in arguments))

    def resolve_types(typing_context: Any, *arguments: Any) -> Any:
        return result_type(types.StarArgTuple.from_types(arguments)), generate_code

    return _create_intrinsic(resolve_types)


def _emit_splat(builder: Any, value: Any) -> Any:
    undefined = ir.VectorType(value.type, WIDTH)(ir.Undefined)
    return builder.shuffle_vector(
        builder.insert_element(undefined, value, ir.IntType(32)(0)), undefined, _INTEGERS(None)
    )


def _emit_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    return (
        value
        if numba_type == _VECTOR
        else _emit_splat(builder, context.cast(builder, value, numba_type, types.float32))
    )


def _emit_call(builder: Any, name: str, result_type: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _define_operator(symbol: Callable[..., Any], name: str) -> None:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = (_emit_vector(context, builder, *pair) for pair in zip(values, signature.args, strict=True))
        return getattr(builder, name)(*operands, flags=["contract"])

    type_callable(symbol)(lambda typing_context: lambda a, b: _VECTOR if _VECTOR in (a, b) else None)
    for operands in (_VECTOR, _VECTOR), (_VECTOR, types.Number), (types.Number, _VECTOR):
        lower_builtin(symbol, *operands)(generate_code)


for _name in "add", "sub", "mul":
    _define_operator(getattr(operator, _name), f"f{_name}")
    _define_operator(getattr(operator, f"i{_name}"), f"f{_name}")


def _emit_select_less(builder: Any, a: Any, b: Any, if_less: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), if_less, otherwise)


def _emit_minimum(builder: Any, a: Any, b: Any) -> Any:
    return _emit_select_less(builder, a, b, a, b)


def _emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return _emit_select_less(builder, b, a, a, b)


def _emit_reduction(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for step in (WIDTH >> shift for shift in range(1, WIDTH.bit_length())):
        vector = combine(vector, builder.shuffle_vector(vector, vector, _INTEGERS([i ^ step for i in range(WIDTH)])))
    return builder.extract_element(vector, ir.IntType(32)(0))


def _emit_find_first_less(builder: Any, a: Any, b: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(WIDTH))
    return builder.zext(builder.cttz(bits, cgutils.false_bit), ir.IntType(64))


def _emit_polynomial(builder: Any, x: Any, *coefficients: float) -> Any:
    value = _FLOATS(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = builder.fadd(builder.fmul(value, x, flags=["contract"]), _FLOATS(coefficient), flags=["contract"])
    return value


def _emit_exp2(builder: Any, x: Any) -> Any:
    """Emit 2^x with a relative error of 3e-7, for x ≤ 127. It is zero for x ≤ -64, to avoid denormal products."""
    x = _emit_maximum(builder, x, _FLOATS(-64.0))
    integer_part = _emit_call(builder, f"llvm.floor.v{WIDTH}f32", _FLOATS, x)
    power = builder.shl(builder.add(builder.fptosi(integer_part, _INTEGERS), _INTEGERS(127)), _INTEGERS(23))
    coefficients = 1.0, 0.69315308, 0.24015361, 0.05582631, 0.00898934, 0.00187758
    fractional_power = _emit_polynomial(builder, builder.fsub(x, integer_part), *coefficients)
    value = builder.fmul(fractional_power, builder.bitcast(power, _FLOATS))
    return _emit_select_less(builder, _FLOATS(-64.0), x, value, _FLOATS(0.0))


def _emit_log2(builder: Any, x: Any) -> Any:
    """Emit log2(x) with an error of about 1e-6. Zero counts as 2^-127."""
    bits = builder.bitcast(x, _INTEGERS)
    # 0x3F3504F3 is √½, so the mantissa lies between √½ and √2.
    exponent = builder.ashr(builder.sub(bits, _INTEGERS(0x3F3504F3)), _INTEGERS(23))
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, _INTEGERS(23))), _FLOATS)
    ratio = builder.fdiv(builder.fsub(mantissa, _FLOATS(1.0)), builder.fadd(mantissa, _FLOATS(1.0)))
    series = _emit_polynomial(builder, builder.fmul(ratio, ratio), 2.88539129, 0.96147063, 0.59897386)
    return builder.fadd(builder.sitofp(exponent, _FLOATS), builder.fmul(ratio, series))


broadcast = _define_instruction(_VECTOR, lambda builder, number: number)
lane_indices = _define_instruction(
    _VECTOR, lambda builder, start: builder.fadd(start, _FLOATS([*map(float, range(WIDTH))]))
)
minimum = _define_instruction(_VECTOR, _emit_minimum)
maximum = _define_instruction(_VECTOR, _emit_maximum)
select_less = _define_instruction(_VECTOR, _emit_select_less)  # (a, b, if_less, otherwise)
find_first_less = _define_instruction(types.int64, _emit_find_first_less)  # the first lane in which a < b, or WIDTH
reduce_sum = _define_instruction(types.float32, lambda builder, x: _emit_reduction(builder, x, builder.fadd))
reduce_min = _define_instruction(
    types.float32, lambda builder, x: _emit_reduction(builder, x, lambda a, b: _emit_minimum(builder, a, b))
)
reduce_max = _define_instruction(
    types.float32, lambda builder, x: _emit_reduction(builder, x, lambda a, b: _emit_maximum(builder, a, b))
)
sqrt = _define_instruction(_VECTOR, lambda builder, x: _emit_call(builder, f"llvm.sqrt.v{WIDTH}f32", _FLOATS, x))
exp2 = _define_instruction(_VECTOR, _emit_exp2)
log2 = _define_instruction(_VECTOR, _emit_log2)


def get_item_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit a pointer to `array[index]`, for an intrinsic whose first arguments are `array` and the tuple `index`."""
    array, index = signature.args[:2]
    parts = zip(cgutils.unpack_tuple(builder, values[1]), index, strict=True)
    indices = [context.cast(builder, value, numba_type, types.intp) for value, numba_type in parts]
    return cgutils.get_item_pointer(
        context, builder, array, context.make_array(array)(context, builder, values[0]), indices
    )


def _emit_vector_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    if (dtype := signature.args[0].dtype) != types.float32:
        raise TypeError(f"a SIMD vector requires a float32 array, not {dtype}")
    return builder.bitcast(get_item_pointer(context, builder, signature, values), _FLOATS.as_pointer())


def _define_load(typing_context: Any, array: Any, index: Any) -> Any:
    """Load `WIDTH` values starting at `array[index]`. `index` is a tuple, and the last axis must be contiguous."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_emit_vector_pointer(context, builder, signature, values), align=4, typ=_FLOATS)

    return _VECTOR(array, index), generate_code


def _branch_on_full_vector(builder: Any, count: Any) -> Any:
    """SSE and NEON have no masked access, and that of AVX is slow on some processors, so a full vector avoids it."""
    return builder.if_else(builder.icmp_signed(">=", count, count.type(WIDTH)), likely=True)


def _emit_mask(builder: Any, count: Any) -> Any:
    count = builder.trunc(count, ir.IntType(32))
    return builder.icmp_signed("<", _INTEGERS(list(range(WIDTH))), _emit_splat(builder, count))


def _define_masked_load(fill: float) -> Callable[..., Any]:
    """Define a load of at most `count` values starting at `array[index]`. The remaining lanes are `fill`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, count = _emit_vector_pointer(context, builder, signature, values), values[2]
        vector = cgutils.alloca_once(builder, _FLOATS)
        with _branch_on_full_vector(builder, count) as (if_full, otherwise):
            with if_full:
                builder.store(builder.load(address, align=4, typ=_FLOATS), vector)
            with otherwise:
                arguments = address, _ALIGNMENT, _emit_mask(builder, count), _FLOATS(fill)
                builder.store(_emit_call(builder, f"llvm.masked.load.v{WIDTH}f32.p0", _FLOATS, *arguments), vector)
        return builder.load(vector)

    def resolve_types(typing_context: Any, array: Any, index: Any, count: Any) -> Any:
        return _VECTOR(array, index, types.int64), generate_code

    return _create_intrinsic(resolve_types)


def _define_store_masked(typing_context: Any, array: Any, index: Any, count: Any, vector: Any) -> Any:
    """Store at most `count` lanes of `vector`, starting at `array[index]`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, count, lanes = _emit_vector_pointer(context, builder, signature, values), values[2], values[3]
        with _branch_on_full_vector(builder, count) as (if_full, otherwise):
            with if_full:
                builder.store(lanes, address, align=4)
            with otherwise:
                arguments = lanes, address, _ALIGNMENT, _emit_mask(builder, count)
                _emit_call(builder, f"llvm.masked.store.v{WIDTH}f32.p0", ir.VoidType(), *arguments)

    return types.void(array, index, types.int64, vector), generate_code


def _define_broadcast_tuple(typing_context: Any, pattern: Any, number: Any) -> Any:
    """Return a tuple of `len(pattern)` vectors with `number` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.pack_array(builder, [_emit_vector(context, builder, values[1], number)] * len(pattern))

    return types.UniTuple(_VECTOR, len(pattern))(pattern, number), generate_code


def _define_insert_sorted(typing_context: Any, ascending: Any, candidate: Any) -> Any:
    """Insert `candidate` into the `ascending` tuple of vectors and drop the largest, per lane and branch-free."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        old, new = cgutils.unpack_tuple(builder, values[0]), values[1]
        shifted = [new, *(_emit_maximum(builder, previous, new) for previous in old[:-1])]
        return cgutils.pack_array(builder, [_emit_minimum(builder, *pair) for pair in zip(old, shifted, strict=True)])

    return ascending(ascending, candidate), generate_code


load = _create_intrinsic(_define_load)
load_masked = _define_masked_load(0.0)
load_or_nan = _define_masked_load(math.nan)
store_masked = _create_intrinsic(_define_store_masked)
broadcast_tuple = _create_intrinsic(_define_broadcast_tuple)
insert_sorted = _create_intrinsic(_define_insert_sorted)
