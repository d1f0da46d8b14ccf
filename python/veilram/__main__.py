"""The `veilram` command."""

import os
import signal
import sys

from veilram import _native


def main() -> int:
    # Python's own handler would wait for the command to return.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command([sys.executable, os.path.abspath(sys.argv[0])], sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
