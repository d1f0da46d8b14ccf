"""Oblivious RAM: keep, fetch and compute on data without showing which data you touch."""

import os as _os

from . import _native, mpc
from ._clients import Library, Table
from ._errors import (
    AlreadyExistsError,
    FileChangedError,
    FullError,
    InvalidInputError,
    NotFoundError,
    TamperedError,
    UnauthorizedError,
    UnreachableError,
    VeilramError,
)
from ._vault import Stat, Vault

_os.register_at_fork(
    before=_native.before_fork,
    after_in_parent=_native.after_fork_in_parent,
    after_in_child=_native.after_fork_in_child,
)

__version__: str = _native.VERSION
__all__ = [
    "AlreadyExistsError",
    "FileChangedError",
    "FullError",
    "InvalidInputError",
    "Library",
    "NotFoundError",
    "Stat",
    "Table",
    "TamperedError",
    "UnauthorizedError",
    "UnreachableError",
    "Vault",
    "VeilramError",
    "mpc",
]
