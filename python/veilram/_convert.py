"""What users pass, as what the native part takes."""

import os
from typing import TypeAlias

Path: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = bytes | bytearray | memoryview

TIMEOUT = 30.0


def as_bytes(data: Data) -> bytes:
    """Unlike `bytes`, this refuses a number."""
    return data if isinstance(data, bytes) else bytes(memoryview(data))


def absolute(path: Path) -> str:
    """Unlike `os.path.abspath`, this keeps `..`, which may follow a link."""
    name = os.fsdecode(path)
    return name if os.path.isabs(name) else os.path.join(os.getcwd(), name)


def absolute_location(location: Path) -> str:
    """A folder, a URL or `@FILE`, in a form that does not depend on the working folder."""
    name = os.fsdecode(location)
    if name.startswith("@"):
        return "@" + absolute(name[1:])
    return name if "://" in name else absolute(name)


def text_as_bytes(data: str | Data) -> bytes:
    return data.encode() if isinstance(data, str) else as_bytes(data)
