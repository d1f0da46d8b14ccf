"""Which names a path stands for, and where each goes when it is copied or moved.

fsspec takes every path with `*`, `?` or `[` for a pattern, so `a[1].csv` would stand for `a1.csv`.
Here a name that exists stands for itself alone.
"""

from __future__ import annotations

import glob
import posixpath
import re
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.utils import other_paths, stringify_path

from .._errors import AlreadyExistsError, InvalidInputError, NotFoundError

# Brackets round one character, as in `a[1].csv`, offer no choice. They are part of a name, even of
# one that is missing. `[[]` is how `glob.escape` writes a bracket.
_WILDCARD = re.compile(r"[*?]|\[[^\]/]{2,}\]|\[\[\]")


def as_pattern(fs: AbstractFileSystem, path: str) -> str | None:
    """The pattern that `path` is, or `None` if it is a name. Folders that exist are no patterns."""
    if not _WILDCARD.search(path):
        return None
    names = path.split("/")
    for count in range(len(names), 0, -1):
        known = "/".join(names[:count])
        if glob.has_magic(known) and fs.exists(known):
            rest = path[len(known) :]
            return glob.escape(known) + rest if _WILDCARD.search(rest) else None
    return path


def _as_pattern_to_destroy(fs: AbstractFileSystem, path: str) -> str | None:
    """Brackets alone are no pattern here, or removing `a[2024].csv` twice would hit `a2.csv`."""
    return as_pattern(fs, path) if "*" in path or "?" in path else None


def as_list(paths: Any) -> list[str]:
    several = paths if isinstance(paths, list | tuple | set) else [paths]
    return [stringify_path(path) for path in several]


def expand(
    fs: AbstractFileSystem, paths: Any, recursive: bool, maxdepth: int | None, is_literal: bool
) -> list[str]:
    """Does what fsspec's `expand_path` does, for any file system."""
    if maxdepth is not None and maxdepth < 1:
        raise InvalidInputError("maxdepth must be at least 1")
    found: set[str] = set()
    for path in map(fs._strip_protocol, as_list(paths)):
        pattern = None if is_literal else as_pattern(fs, path)
        if pattern is None:
            found.update(fs.find(path, maxdepth, withdirs=True) if recursive else [path])
            if recursive and path not in found and fs.exists(path):
                found.add(path)
            continue
        matches = fs.glob(pattern, maxdepth=maxdepth)
        found.update(matches)
        if recursive and maxdepth != 1:
            for match in matches:
                found.update(fs.find(match, maxdepth and maxdepth - 1, withdirs=True))
    if not found:
        raise NotFoundError(f"nothing matches {paths}")
    return sorted(found)


def plan_removal(
    fs: AbstractFileSystem, paths: Any, recursive: bool, maxdepth: int | None
) -> list[str]:
    """The paths to remove, each before the folder that holds it."""
    found: set[str] = set()
    for path in map(fs._strip_protocol, as_list(paths)):
        is_literal = _as_pattern_to_destroy(fs, path) is None
        found.update(expand(fs, path, recursive, maxdepth, is_literal))
    return sorted(found, reverse=True)


def plan_copy(
    source_fs: AbstractFileSystem,
    source: Any,
    target_fs: AbstractFileSystem,
    target: Any,
    recursive: bool,
    maxdepth: int | None,
) -> tuple[list[str], list[str]]:
    """The sources and their targets. It fails if one copy would overwrite another."""
    sources, targets = _pair_up(source_fs, source, target_fs, target, recursive, maxdepth)
    source_of: dict[str, str] = {}
    for old, new in zip(sources, targets, strict=True):
        first = source_of.setdefault(posixpath.normpath(target_fs._strip_protocol(new)), old)
        if first != old and not (source_fs.isdir(first) and source_fs.isdir(old)):
            raise AlreadyExistsError(f"both {first} and {old} would be copied to {new}")
    return sources, targets


def _pair_up(
    source_fs: AbstractFileSystem,
    source: Any,
    target_fs: AbstractFileSystem,
    target: Any,
    recursive: bool,
    maxdepth: int | None,
) -> tuple[list[str], list[str]]:
    """Follows fsspec's rules, and takes two lists as they are."""
    if isinstance(source, list) and isinstance(target, list):
        return _of_equal_length(as_list(source), as_list(target))
    sources = expand(source_fs, source, recursive, maxdepth, is_literal=False)
    is_single = not isinstance(source, list | tuple | set)
    if is_single and (not recursive or maxdepth is not None):
        sources = [path for path in sources if not source_fs.isdir(path)]
    if not sources:
        return [], []
    if isinstance(target, list):
        return _of_equal_length(sources, as_list(target))
    target = stringify_path(target)
    if not is_single:
        keeps_name = False
    elif as_pattern(source_fs, source_fs._strip_protocol(source)) is not None:
        keeps_name = len(sources) == 1
    else:
        keeps_name = not stringify_path(source).endswith("/") and is_folder(target_fs, target)
    target = target_fs._strip_protocol(target)
    return sources, other_paths(sources, target, exists=keeps_name, flatten=not is_single)


def plan_move(
    fs: AbstractFileSystem, source: Any, target: Any, maxdepth: int | None
) -> list[tuple[str, str]]:
    """The renames that make up a move. It fails if one of them would spoil another."""

    def normal(path: str) -> str:
        return str(posixpath.normpath(fs._strip_protocol(path)))

    sources = [normal(path) for path in as_list(source)]
    if isinstance(target, list):
        sources, targets = _of_equal_length(sources, [normal(path) for path in target])
        moves = list(zip(sources, targets, strict=True))
    else:
        folder = normal(target)
        is_into_folder = len(sources) > 1 or is_folder(fs, stringify_path(target))
        moves = []
        for path in sources:
            if (pattern := _as_pattern_to_destroy(fs, path)) is not None:
                moves += _moves_of_matches(fs, pattern, folder, maxdepth)
            elif is_into_folder and path != folder:
                moves.append((path, posixpath.join(folder, posixpath.basename(path))))
            else:
                moves.append((path, folder))
    moves = list(dict.fromkeys(moves))
    _check_independent(moves)
    return [(old, new) for old, new in moves if old != new]


def _moves_of_matches(
    fs: AbstractFileSystem, pattern: str, folder: str, maxdepth: int | None
) -> list[tuple[str, str]]:
    """Matches keep their paths below the deepest folder that holds them all."""
    matches = set(fs.glob(pattern, maxdepth=maxdepth))
    if pattern.endswith("/**"):
        # This also matches the folder itself, but only its content is meant.
        matches -= set(fs.glob(pattern.removesuffix("/**") or "/", maxdepth=maxdepth))
    if not matches:
        raise NotFoundError(f"nothing matches {pattern}")
    tops = sorted(path for path in matches if matches.isdisjoint(_folders_above(path)))
    base = posixpath.commonpath([posixpath.dirname(path) for path in tops])
    moved = [path for path in tops if path != folder]
    return [(path, posixpath.join(folder, posixpath.relpath(path, base))) for path in moved]


def _check_independent(moves: list[tuple[str, str]]) -> None:
    sources = {old for old, _ in moves}
    source_of: dict[str, str] = {}
    for old, new in moves:
        if source_of.setdefault(new, old) != old:
            raise AlreadyExistsError(f"both {source_of[new]} and {old} would be moved to {new}")
        if old != new and not sources.isdisjoint([new, *_folders_above(new)]):
            raise InvalidInputError(f"cannot move {old} to {new}, which is being moved itself")


def _folders_above(path: str) -> list[str]:
    return [path[:end] or "/" for end, letter in enumerate(path[:-1]) if letter == "/"]


def is_folder(fs: AbstractFileSystem, path: str) -> bool:
    return path.endswith("/") or bool(fs.isdir(path))


def _of_equal_length(sources: list[str], targets: list[str]) -> tuple[list[str], list[str]]:
    if len(sources) != len(targets):
        raise InvalidInputError(f"there are {len(sources)} sources and {len(targets)} targets")
    return sources, targets
