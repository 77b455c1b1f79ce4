"""A package's exports, loaded on first use."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def create_lazy_getattr(package: str, export_modules: Mapping[str, str]) -> Callable[[str], Any]:
    """Create a `__getattr__` for `package`. `export_modules` maps each name to the submodule that defines it."""

    def load_export(name: str) -> Any:
        if name not in export_modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        export = getattr(import_module(f"{package}.{export_modules[name]}"), name)
        setattr(import_module(package), name, export)
        return export

    return load_export
