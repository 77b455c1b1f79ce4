"""Decorators that compile hot loops with Numba, and the key under which they are cached."""

import re
from collections.abc import Callable
from functools import cache, partial, wraps
from hashlib import blake2b
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import event, types

_njit: Callable[..., Any] = numba.njit  # its annotations omit the options used here
_NO_REFCOUNT = {"_nrt": False}  # on small arrays, reference counting is most of the cost of a call
_IS_CHECKED = bool(cast(Any, numba.config).BOUNDSCHECK)
_SOURCE_ROOT = Path(__file__).parents[2]
_IMPORT_PATTERN = re.compile(r"^from (streamdiv[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_pinned: dict[object, tuple[tuple[Any, ...], Any]] = {}  # by kernel, its signature and its entry point


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function`: cached on disk, with the GIL released and NumPy's rules for division by zero."""
    return _compile_cached(function)


def leaf_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a `kernel` that cannot allocate. Callable from Python, and inlined into other kernels."""
    return _compile_cached(function, forceinline=True, **_NO_REFCOUNT)


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a `leaf_kernel` that the product calls only from kernels. Tests may still call it from Python."""
    return _compile_internal(function, forceinline=True, **_NO_REFCOUNT)


def noinline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile an `inline_kernel` that is too long, or called too rarely, to inline."""
    return _compile_internal(function, forceinline=False, **_NO_REFCOUNT)


@cache
def pin_signature[Function: Callable[..., Any]](function: Function) -> Function:
    """Return the kernel `function` without Numba's dispatch, which on a small site costs more than the kernel.

    Every call must pass the types of the first, as a call on state tables does. `NUMBA_BOUNDSCHECK=1` verifies that.
    """
    entry_point: Any = None

    def call_entry_point(*args: Any) -> Any:
        nonlocal entry_point
        if entry_point is None or _IS_CHECKED:
            entry_point = _get_entry_point(function, args)
        return entry_point(*args)

    return cast(Function, call_entry_point)


def bind_kernel[*Args, Result](function: Callable[[*Args, int], Result], *args: *Args) -> Callable[[int], Result]:
    """Return `pin_signature(function)` with all arguments bound but the last, an integer. A call runs no Python."""
    return partial(_get_entry_point(function, (*args, 0)), *args)


def _get_entry_point(dispatcher: Any, args: tuple[Any, ...]) -> Any:
    if dispatcher not in _pinned or _IS_CHECKED:
        signature = tuple(map(dispatcher.typeof_pyval, args))
        if dispatcher not in _pinned:
            _pinned[dispatcher] = signature, dispatcher.compile(signature)
        if signature != _pinned[dispatcher][0]:
            raise TypeError(f"{dispatcher.__name__} is pinned to the signature {_pinned[dispatcher][0]}")
    return _pinned[dispatcher][1]


def register_compile_callback(function: Callable[..., Any], callback: Callable[[], None]) -> None:
    """Call `callback` whenever the kernel `function` starts to compile, which means that the cache missed."""

    class CompileListener(event.Listener):
        def on_start(self, compilation: Any) -> None:
            if compilation.data["dispatcher"] is function:
                callback()

        def on_end(self, compilation: Any) -> None:
            pass

    event.register("numba:compile", CompileListener())  # type: ignore[no-untyped-call]


def _compile_cached[Function: Callable[..., Any]](function: Function, **options: bool) -> Function:
    # Numba keys its cache by the function's name and watches only its file, not those of its callees and constants.
    name = function.__qualname__
    function.__qualname__ = f"{name}-{_compute_source_digest(function.__module__)}"
    dispatcher = _create_dispatcher(function, cache=True, **options)
    function.__qualname__ = dispatcher.__qualname__ = name
    return cast(Function, dispatcher)


def _compile_internal[Function: Callable[..., Any]](function: Function, **options: bool) -> Function:
    """Compile the Python entry point only if Python calls it, since it costs as much as a small kernel."""
    callee = _create_dispatcher(function, no_cpython_wrapper=True, **options)
    get_entry_point = cache(lambda: _compile_cached(function, **options))

    @wraps(function)
    def call_from_python(*args: Any) -> Any:
        return get_entry_point()(*args)

    vars(call_from_python).update(_numba_type_=callee._numba_type_, callee=callee)  # the type's reference is weak
    return cast(Function, call_from_python)


def _create_dispatcher(function: Callable[..., Any], **options: bool) -> Any:
    dispatcher = _njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
    # Without widening, Numba compiles a callee again for each literal and each integer width passed to it.
    get_template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kwargs: get_template([*map(_widen_type, args)], kwargs)
    return dispatcher


def _widen_type(numba_type: Any) -> Any:
    numba_type = types.unliteral(numba_type)  # type: ignore[no-untyped-call]
    return types.int64 if numba_type in types.signed_domain else numba_type


@cache
def _compute_source_digest(module: str) -> str:
    """Hash the source of `module` and of every streamdiv module that it imports, directly or not."""
    modules, pending = set(), {module}
    while pending:
        modules |= pending
        pending = {imported for name in pending for imported in _list_imports(name)} - modules
    return blake2b("".join(map(_read_source, sorted(modules))).encode(), digest_size=5).hexdigest()


@cache
def _list_imports(module: str) -> set[str]:
    """Return the names that `module` imports from streamdiv and that may be modules."""
    imports = set()
    for package, names in _IMPORT_PATTERN.findall(_read_source(module)):
        imports |= {package, *(f"{package}.{name}" for name in re.findall(r"\b[a-z]\w*", names))}
    return imports


@cache
def _read_source(module: str) -> str:
    path = _SOURCE_ROOT.joinpath(*module.split("."))
    return "".join(file.read_text("utf-8") for file in (path.with_suffix(".py"), path / "__init__.py") if file.exists())
