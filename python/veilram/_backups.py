"""The part of a vault that makes backups and keeps snapshots."""

from __future__ import annotations

import os
from collections.abc import Iterable
from datetime import datetime, timezone
from typing import NamedTuple

from . import _native
from ._convert import Path, absolute
from ._errors import IncompleteError, InvalidInputError


class Snapshot(NamedTuple):
    """The state that a path had. One that `is_kept` is what a backup replaced, without totals."""

    id: str
    time: datetime
    host: str
    path: str
    is_kept: bool
    files: int | None
    size: int | None


class Differences(NamedTuple):
    """How a source differs from its copy, as paths below the source. It is true if there is any."""

    added: list[str]
    changed: list[str]
    removed: list[str]

    def __bool__(self) -> bool:
        return any(map(len, self))


class Backup(NamedTuple):
    """What a backup did. `files` and `size` count what the vault did not have yet.

    `kept` is the snapshot of what others had written at the path. `skipped` has the cause for
    each entry that vanished, changed or could not be read. Only a dry run has `differences`.
    """

    snapshot: str | None
    kept: str | None
    files: int
    size: int
    skipped: dict[str, str]
    differences: Differences


def _texts(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _snapshot(
    id: str, time: float, host: str, path: str, is_kept: bool, files: int | None, size: int | None
) -> Snapshot:
    return Snapshot(
        id, datetime.fromtimestamp(time, timezone.utc), host, path, is_kept, files, size
    )


def _path_for(source: Path, path: Path | None) -> Path:
    return os.path.basename(os.path.abspath(source)) if path is None else path


class Backups:
    _native: _native.Vault

    def backup(
        self,
        source: Path,
        path: Path | None = None,
        *,
        exclude: str | Iterable[str] = (),
        one_file_system: bool = False,
        dry_run: bool = False,
        allow_empty: bool = False,
        keep_going: bool = False,
        host: str | None = None,
        time: datetime | None = None,
        pad: bool | None = None,
    ) -> Backup:
        """Makes `path`, by default the source's name, equal to `source`, and keeps a snapshot.

        `exclude` has gitignore's syntax. If any entry was skipped, the snapshot is still made,
        and then `IncompleteError` is raised unless `keep_going` is set.
        """
        options: dict[str, object] = {
            "exclude": _texts(exclude),
            "one_file_system": one_file_system,
            "dry_run": dry_run,
            "allow_empty": allow_empty,
            "host": host,
            "time": None if time is None else time.timestamp(),
            "pad": pad,
        }
        snapshot, kept, files, size, skipped, differences = _native.backup(
            self._native, absolute(source), _path_for(source, path), options
        )
        if skipped and not keep_going:
            causes = "; ".join(f"{name}: {cause}" for name, cause in skipped)
            raise IncompleteError(f"the backup has all but {causes}")
        return Backup(snapshot, kept, files, size, dict(skipped), Differences(*differences))

    def diff(
        self,
        source: Path,
        path: Path | None = None,
        *,
        exclude: str | Iterable[str] = (),
        content: bool = False,
    ) -> Differences:
        """Compares kinds, modes, sizes and files' times, and with `content` also the bytes."""
        lists = _native.diff(
            self._native, absolute(source), _path_for(source, path), _texts(exclude), content
        )
        return Differences(*lists)

    def snapshots(self, path: Path = "/") -> list[Snapshot]:
        """Those that cover `path`, oldest first."""
        return [_snapshot(*row) for row in _native.snapshots(self._native, path)]

    def restore(
        self, path: Path, local: Path, *, snapshot: str | None = None, force: bool = False
    ) -> None:
        """Makes `local` a faithful copy of `path`. It writes what differs, and deletes nothing.

        A file that is newer there stays unless `force` is set, and raises `IncompleteError`.
        """
        native = (
            self._native if snapshot is None else _native.at_snapshot(self._native, snapshot, path)
        )
        _native.restore(native, path, absolute(local), force)

    def forget(
        self,
        ids: str | Iterable[str] = (),
        *,
        keep_last: int = 0,
        keep_hourly: int = 0,
        keep_daily: int = 0,
        keep_weekly: int = 0,
        keep_monthly: int = 0,
        keep_yearly: int = 0,
        dry_run: bool = False,
    ) -> list[Snapshot]:
        """Removes the snapshots named, and if there is any rule those that no rule keeps.

        It frees what nothing needs any more, and returns the snapshots that it removed.
        """
        keep = [keep_last, keep_hourly, keep_daily, keep_weekly, keep_monthly, keep_yearly]
        if not all(0 <= count < 1 << 32 for count in keep):
            raise InvalidInputError("a number of snapshots to keep is from 0 to 2**32 - 1")
        return [_snapshot(*row) for row in _native.forget(self._native, _texts(ids), keep, dry_run)]
