"""Rules of the source layout that the import-linter contracts do not express."""

import ast
from collections import Counter
from pathlib import Path

import streamdiv

PACKAGE_ROOT = Path(streamdiv.__file__).parent
DETECTION_ROOT = PACKAGE_ROOT / "detection"
MAX_DIRECTORY_MODULES = 16

STAGE_PACKAGES = {path.parent.name for path in DETECTION_ROOT.glob("*/outputs.py")}
# These construct the stages, or move and store all of their rows.
ASSEMBLERS = {
    "detector.py",
    "pipeline.py",
    "registry.py",
    "relocation.py",
    "scheduler.py",
    "snapshots",
    "tiers",
    "window_detector.py",
}


def list_imported_names(path):
    """Return the dotted names that the module at `path` imports, with relative imports resolved."""
    names = []
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = path.relative_to(PACKAGE_ROOT.parent).parts[: -node.level]
            names += [".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names]
    return names


def is_private_import(name, importer):
    match name.split("."):
        case ["streamdiv", "detection", _, "outputs", *_] | ["streamdiv", "detection", "statistics", "table", *_]:
            return False
        case ["streamdiv", "detection", package, *_]:
            return package in STAGE_PACKAGES and package != importer
    return False


def test_stage_packages_are_used_only_through_their_outputs():
    assert {"ingest", "sampling", "prediction", "statistics", "calibration"} <= STAGE_PACKAGES
    violations = [
        f"{path.relative_to(DETECTION_ROOT)} imports {name}"
        for path in DETECTION_ROOT.rglob("*.py")
        if (importer := path.relative_to(DETECTION_ROOT).parts[0]) not in ASSEMBLERS
        for name in list_imported_names(path)
        if is_private_import(name, importer)
    ]
    assert violations == []


def test_directories_stay_within_module_limit():
    counts = Counter(path.parent for path in PACKAGE_ROOT.rglob("*.py") if not path.name.startswith("__"))
    assert {directory: count for directory, count in counts.items() if count > MAX_DIRECTORY_MODULES} == {}
