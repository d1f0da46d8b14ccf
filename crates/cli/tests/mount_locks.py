"""Locks between the mounts `a` and `b` of one vault. mount_sharing.rs runs this."""

import errno
import fcntl
import mmap
import os
import signal
import struct
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from fcntl import LOCK_EX, LOCK_NB, LOCK_SH, LOCK_UN
from pathlib import Path

FLOCK = "hhqqi4x"


def opened(mount: str) -> int:
    """A new descriptor of the file."""
    return os.open(f"{mount}/file", os.O_RDWR | os.O_CREAT)


def is_refused(take: Callable[[], object]) -> bool:
    """Whether another holder is in the way."""
    try:
        take()
    except BlockingIOError:
        return True
    return False


def holder(file: int) -> tuple[int, int, int]:
    """The type, start and length of a lock that another owner holds."""
    question = struct.pack(FLOCK, fcntl.F_WRLCK, 0, 0, 0, 0)
    kind, _, start, length, _ = struct.unpack(FLOCK, fcntl.fcntl(file, fcntl.F_GETLK, question))
    return kind, start, length


def ranges_conflict_and_end_with_any_close(a: int, b: int) -> None:
    """POSIX's rules."""
    fcntl.lockf(a, LOCK_SH, 10, 100)
    assert holder(b) == (fcntl.F_RDLCK, 100, 10)
    assert is_refused(lambda: fcntl.lockf(b, LOCK_EX | LOCK_NB, 1, 109))
    fcntl.lockf(b, LOCK_EX | LOCK_NB, 1, 110)
    fcntl.lockf(b, LOCK_SH | LOCK_NB, 5, 100)
    os.close(opened("a"))
    assert holder(b)[0] == fcntl.F_UNLCK
    fcntl.lockf(b, LOCK_UN)


def locks_of_an_open_file_end_with_it(_: int, b: int) -> None:
    """Both `flock` and `F_OFD_SETLK`."""
    file = opened("a")
    fcntl.flock(file, LOCK_EX)
    fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack(FLOCK, fcntl.F_WRLCK, 0, 0, 0, 0))
    os.close(os.dup(file))
    assert is_refused(lambda: fcntl.flock(b, LOCK_SH | LOCK_NB))
    assert is_refused(lambda: fcntl.lockf(b, LOCK_SH | LOCK_NB))
    os.close(file)
    for lock in fcntl.flock, fcntl.lockf:
        lock(b, LOCK_EX)
        lock(b, LOCK_UN)


def the_next_holder_sees_writes_and_mapped_pages(a: int, b: int) -> None:
    """The size and the time of the file say nothing of these changes."""
    with mmap.mmap(a, 1) as mapped:
        for number in range(0, 10, 2):
            fcntl.flock(a, LOCK_EX)
            assert mapped[0] == number
            mapped[0] = number + 1
            fcntl.flock(a, LOCK_UN)
            fcntl.flock(b, LOCK_EX)
            assert os.pread(b, 1, 0)[0] == number + 1
            os.pwrite(b, bytes([number + 2]), 0)
            fcntl.flock(b, LOCK_UN)


def a_lock_guards_the_mappings_of_other_files(_: int, b: int) -> None:
    """However the lock ends."""
    data = os.open("a/data", os.O_RDWR | os.O_CREAT)
    os.pwrite(data, b"\0", 0)
    with mmap.mmap(data, 1) as mapped:
        for number, lock in enumerate([fcntl.flock, fcntl.lockf] * 2, 1):
            file = opened("a")
            lock(file, LOCK_EX)
            mapped[0] = number
            if number > 2:
                lock(file, LOCK_UN)
            os.close(file)
            lock(b, LOCK_EX)
            assert Path("b/data").read_bytes()[0] == number
            lock(b, LOCK_UN)
    os.unlink("a/data")
    os.close(data)


def more_wait_than_the_mount_has_threads(a: int, b: int) -> None:
    """Each of them adds one to a counter."""

    def count(file: int) -> None:
        fcntl.flock(file, LOCK_EX)
        os.pwrite(file, bytes([os.pread(file, 1, 0)[0] + 1]), 0)
        os.close(file)

    fcntl.flock(a, LOCK_EX)
    os.pwrite(a, b"\0", 0)
    with ThreadPoolExecutor(50) as pool:
        files = [opened(mount) for mount in "a" * 10 + "b" * 40]
        counted = pool.map(count, files)
        assert is_refused(lambda: fcntl.flock(b, LOCK_EX | LOCK_NB))
        assert os.listdir("b") == ["file"]
        fcntl.flock(a, LOCK_UN)
        list(counted)
    fcntl.flock(b, LOCK_SH)
    assert os.pread(b, 1, 0)[0] == 50
    fcntl.flock(b, LOCK_UN)


def a_signal_ends_a_wait(a: int, b: int) -> None:
    """The lock is not granted afterwards."""

    def give_up(*_: object) -> None:
        raise TimeoutError

    fcntl.lockf(a, LOCK_EX)
    signal.signal(signal.SIGALRM, give_up)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        fcntl.lockf(b, LOCK_EX)
    except TimeoutError:
        fcntl.lockf(a, LOCK_UN)
    assert holder(a)[0] == holder(b)[0] == fcntl.F_UNLCK


def a_deadlock_on_one_mount_is_refused(a: int, _: int) -> None:
    """One of the two processes is told, whichever comes second."""

    def deadlocks(offset: int) -> bool:
        try:
            fcntl.lockf(a, LOCK_EX, 1, offset)
        except OSError as error:
            return error.errno == errno.EDEADLK
        finally:
            fcntl.lockf(a, LOCK_UN)
        return False

    fcntl.lockf(a, LOCK_EX, 1, 0)
    child = os.fork()
    if child == 0:
        fcntl.lockf(a, LOCK_EX, 1, 1)
        os._exit(deadlocks(0))
    while holder(a)[0] == fcntl.F_UNLCK:
        pass
    assert deadlocks(1) + os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1


def main() -> None:
    """Run every check on a file that is open on both mounts."""
    a, b = opened("a"), opened("b")
    os.pwrite(a, b"\0", 0)
    for check in (
        ranges_conflict_and_end_with_any_close,
        locks_of_an_open_file_end_with_it,
        the_next_holder_sees_writes_and_mapped_pages,
        a_lock_guards_the_mappings_of_other_files,
        more_wait_than_the_mount_has_threads,
        a_signal_ends_a_wait,
        a_deadlock_on_one_mount_is_refused,
    ):
        check(a, b)


if __name__ == "__main__":
    main()
