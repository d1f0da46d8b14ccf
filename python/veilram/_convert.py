"""What users pass, as what the native part takes."""

import os
from typing import TypeAlias

Path: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = bytes | bytearray | memoryview

TIMEOUT = 30.0


def as_bytes(data: Data) -> bytes:
    """Unlike `bytes`, this refuses a number."""
    return data if isinstance(data, bytes) else bytes(memoryview(data))


def text_as_bytes(data: str | Data) -> bytes:
    return data.encode() if isinstance(data, str) else as_bytes(data)
