"""Computing on the joint data of two or three parties, with arrays at secret indexes.

Every party runs the same program, and is trusted to follow it. Of three, no two may collude.
Sizes, widths and the order of the operations are public.
"""

from ._array import Array
from ._cost import Stats, estimate
from ._entry import Record
from ._party import Party
from ._run import run, run_local
from ._secret import Secret
from ._socs import SocsArray

__all__ = [
    "Array",
    "Party",
    "Record",
    "Secret",
    "SocsArray",
    "Stats",
    "estimate",
    "run",
    "run_local",
]
