#!/bin/sh
# Stands in for a C compiler and an archiver in `make check-macos`. It leaves empty files where they would leave theirs.
for word; do
    case "$word" in *.o | *.a) : >"$word" ;; esac
done
