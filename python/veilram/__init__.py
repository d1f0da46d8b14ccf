"""Oblivious RAM: keep, fetch and compute on data without showing which data you touch."""

import os as _os

from . import _native, mpc
from ._backups import Backup, Differences, Snapshot
from ._clients import Library, Table
from ._errors import (
    AlreadyExistsError,
    FileChangedError,
    FullError,
    IncompleteError,
    InvalidInputError,
    NotFoundError,
    TamperedError,
    UnauthorizedError,
    UnreachableError,
    VeilramError,
)
from ._vault import Member, Stat, Usage, Vault

_os.register_at_fork(
    before=_native.before_fork,
    after_in_parent=_native.after_fork_in_parent,
    after_in_child=_native.after_fork_in_child,
)

__version__: str = _native.VERSION
__all__ = [
    "AlreadyExistsError",
    "Backup",
    "Differences",
    "FileChangedError",
    "FullError",
    "IncompleteError",
    "InvalidInputError",
    "Library",
    "Member",
    "NotFoundError",
    "Snapshot",
    "Stat",
    "Table",
    "TamperedError",
    "UnauthorizedError",
    "UnreachableError",
    "Usage",
    "Vault",
    "VeilramError",
    "mpc",
]
