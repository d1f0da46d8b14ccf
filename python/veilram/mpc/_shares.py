"""A party's shares of an array, as a file.

The file is a line of JSON, the party's XOR share of each entry in whole bytes, and the SHA-256 of
all that. A new one takes the old one's place only once every party has written its own. So
wherever a party dies, there is one saving that all of them hold.
"""

from __future__ import annotations

import functools
import hashlib
import json
import math
import os
import pathlib
import secrets
from collections.abc import Iterable
from typing import Any

from .. import _native
from .._convert import Path
from .._errors import InvalidInputError, NotFoundError, TamperedError
from .._native import Bits
from ._entry import Entry

#: The bits that pass through the engine at once when a whole array does.
CHUNK_BITS = 1 << 20
_LOAD_BYTES_A_BIT = 48
_HASH_BYTES = 32
_ID_BYTES = 16


def _paths(party: _native.Party, folder: Path) -> tuple[pathlib.Path, pathlib.Path]:
    path = pathlib.Path(folder, f"party-{party.me}.shares")
    return path, path.with_suffix(".new")


def _sync(folder: pathlib.Path) -> None:
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def _own_share(party: _native.Party, entry: Entry, values: list[Bits]) -> bytes:
    """All parties but the last draw a random share, and the last is shown what remains."""
    last, share = party.parties - 1, secrets.token_bytes(len(values) * entry.size)
    for owner in range(last):
        masks = party.input(owner, share, len(values), entry.width)
        values = [value.xor(mask) for value, mask in zip(values, masks, strict=True)]
    return party.reveal(values, last) or share


def rehearse_saving(party: _native.Party, entry: Entry, chunks: Iterable[list[Bits]]) -> None:
    """Sends what saving does and writes nothing, so that made-up data replaces no real shares."""
    for values in chunks:
        _own_share(party, entry, values)


def save(
    party: _native.Party,
    folder: Path,
    shape: tuple[int, ...],
    entry: Entry,
    chunks: Iterable[list[Bits]],
) -> None:
    path, temporary = _paths(party, folder)
    party.note(b"save")
    party.confirm()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    _recover(party, folder)
    saving = party.publish(0, secrets.token_bytes(_ID_BYTES)).hex()
    header = {"version": 1, "saving": saving, "parties": party.parties, "party": party.me}
    line = json.dumps(header | {"shape": shape, "fields": entry.fields}).encode() + b"\n"
    digest = hashlib.sha256(line)
    with open(temporary, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(line)
        for values in chunks:
            share = _own_share(party, entry, values)
            file.write(share)
            digest.update(share)
        file.write(digest.digest())
        file.flush()
        os.fsync(file.fileno())
    _sync(path.parent)
    _sync(path.absolute().parent.parent)
    party.agree(f"the saving {saving} is written")
    temporary.replace(path)
    _sync(path.parent)


def _read(path: pathlib.Path) -> tuple[dict[str, Any], bytes] | None:
    """Returns a file's header and shares, or `None` if it is missing or damaged."""
    content = path.read_bytes() if path.exists() else b""
    line, _, share = content[:-_HASH_BYTES].partition(b"\n")
    if hashlib.sha256(content[:-_HASH_BYTES]).digest() != content[-_HASH_BYTES:]:
        return None
    header = json.loads(line)
    if header["version"] != 1:
        raise InvalidInputError(f"{path} has a format that needs a newer Veilram")
    return header, share


def _recover(party: _native.Party, folder: Path) -> tuple[dict[str, Any], bytes] | None:
    """Finds the newest saving that all parties hold, and gives it its proper name."""
    path, temporary = _paths(party, folder)
    readable = [(place, found) for place in (temporary, path) if (found := _read(place))]
    own = " ".join(header["saving"] for _, (header, _) in readable).encode()
    told = [party.publish(owner, own).split() for owner in range(party.parties)]
    for place, (header, share) in readable:
        if all(header["saving"].encode() in savings for savings in told):
            place.replace(path)
            _sync(path.parent)
            return header, share
    return None


def load(party: _native.Party, folder: Path) -> tuple[tuple[int, ...], Entry, list[Bits]]:
    found, (path, _) = _recover(party, folder), _paths(party, folder)
    if found is None and not path.exists():
        raise NotFoundError(f"there is no {path}")
    if found is None:
        why = "is damaged" if _read(path) is None else "is of a saving that another party lacks"
        raise TamperedError(f"{path} {why}")
    header, share = found
    if (header["parties"], header["party"]) != (party.parties, party.me):
        raise InvalidInputError(f"{path} is for party {header['party']} of {header['parties']}")
    widths = {name: bits for name, bits, _ in header["fields"]}
    signed = [name for name, _, is_signed in header["fields"] if is_signed]
    entry = Entry(widths[""], bool(signed)) if list(widths) == [""] else Entry(widths, signed)
    count, step = math.prod(header["shape"]), max(CHUNK_BITS // entry.width, 1)
    _native.check_memory(count * (_LOAD_BYTES_A_BIT * entry.width + 200))
    values: list[Bits] = []
    for first in range(0, count, step):
        own, length = (
            share[first * entry.size : (first + step) * entry.size],
            min(step, count - first),
        )
        parts = [party.input(owner, own, length, entry.width) for owner in range(party.parties)]
        values += (functools.reduce(Bits.xor, row) for row in zip(*parts, strict=True))
    return tuple(header["shape"]), entry, values
