"""Computing on the joint data of two or three parties, with arrays at secret indexes.

Every party runs the same program, and is trusted to follow it. Of three, no two may collude.
Sizes, widths and the order of the operations are public.
"""

from ._array import Array
from ._collections import Dictionary, Heap
from ._cost import Stats, estimate
from ._entry import Record
from ._frame import Frame, Series
from ._party import Party
from ._run import estimate_program, run, run_local
from ._schema import Boolean, Category, Decimal, Integer, Text
from ._secret import Secret
from ._socs import SocsArray
from ._vector import Vector

__all__ = [
    "Array",
    "Boolean",
    "Category",
    "Decimal",
    "Dictionary",
    "Frame",
    "Heap",
    "Integer",
    "Party",
    "Record",
    "Secret",
    "Series",
    "SocsArray",
    "Stats",
    "Text",
    "Vector",
    "estimate",
    "estimate_program",
    "run",
    "run_local",
]
