#!/bin/sh
# Stands in for a C compiler and an archiver in `make check-macos`. It leaves empty files where they would leave theirs.
for word; do
    case "$word" in
    # A compiler that knows this option is taken for Microsoft's.
    '-?') exit 1 ;;
    *.o | *.a) : >"$word" ;;
    esac
done
