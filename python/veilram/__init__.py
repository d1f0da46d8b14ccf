"""Oblivious RAM: keep, fetch and compute on data without showing which data you touch."""

from . import _native, mpc
from ._clients import Library, Table
from ._errors import (
    AlreadyExistsError,
    FullError,
    InvalidInputError,
    NotFoundError,
    TamperedError,
    UnauthorizedError,
    UnreachableError,
    VeilramError,
)
from ._vault import Stat, Vault

__version__: str = _native.VERSION
__all__ = [
    "AlreadyExistsError",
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
