"""One exception class for each exit code of the command."""


class VeilramError(Exception):
    """Any failure."""

    exit_code: int = 1


class InvalidInputError(VeilramError, ValueError):
    """Bad usage or bad input."""

    exit_code = 2


class AlreadyExistsError(InvalidInputError, FileExistsError):
    """The target is there already."""


class NotFoundError(VeilramError, FileNotFoundError):
    """No such vault, file or key."""

    exit_code = 3


class MissingKeyError(NotFoundError, KeyError):
    """What `table[key]` raises."""


class UnauthorizedError(VeilramError, PermissionError):
    """A wrong password, token or key."""

    exit_code = 4


class TamperedError(VeilramError):
    """Tampering, a rollback or a fork was detected."""

    exit_code = 5


class UnreachableError(VeilramError, ConnectionError):
    """A server or a peer does not answer. A write may or may not have been made."""

    exit_code = 6


class FullError(VeilramError):
    """The vault, the table or the disk is full."""

    exit_code = 7
