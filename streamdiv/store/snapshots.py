"""The snapshots of a state directory."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path

from streamdiv.store.records import StoreError

_CORRUPTION_ERRORS = (zipfile.BadZipFile, OSError, EOFError, ValueError, RuntimeError)


class SnapshotFiles:
    """One zip file for each snapshot: it provides checksums, and writing it does not block the journal."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def _get_path(self, position: int) -> Path:
        return self._directory / f"snapshot-{position:012}.zip"

    def list_positions(self) -> list[int]:
        paths = self._directory.glob(f"snapshot-{'[0-9]' * 12}.zip")
        return sorted((int(path.stem.removeprefix("snapshot-")) for path in paths), reverse=True)

    def save_snapshot(self, position: int, parts: Mapping[str, bytes]) -> None:
        temporary_path = self._directory / "snapshot.draft"
        try:
            with temporary_path.open("wb") as file:
                with zipfile.ZipFile(file, "w") as archive:
                    archive.comment = b"%d parts" % len(parts)  # no checksum covers a zip file's list of members
                    for name, data in parts.items():
                        archive.writestr(name, data)
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(self._get_path(position))
            _sync_directory(self._directory)
        except OSError as error:
            raise StoreError(error.strerror) from error
        finally:
            temporary_path.unlink(missing_ok=True)

    def load_snapshot(self, position: int) -> dict[str, bytes] | None:
        try:
            with zipfile.ZipFile(self._get_path(position)) as archive:
                parts = {name: archive.read(name) for name in archive.namelist()}
                return parts if archive.comment == b"%d parts" % len(parts) else None
        except PermissionError as error:
            raise StoreError(f"{error.filename}: {error.strerror}") from error
        except _CORRUPTION_ERRORS:
            return None

    def delete_snapshot(self, position: int) -> None:
        self._get_path(position).unlink(missing_ok=True)


def _sync_directory(directory: Path) -> None:
    """Make a rename durable. Windows cannot open a directory, and does not need this step."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
