"""One exception class for each exit code of the command."""

import errno as codes


class VeilramError(Exception):
    """Any failure."""

    exit_code: int = 1


class InvalidInputError(VeilramError, ValueError):
    """Bad usage or bad input."""

    exit_code = 2


class AlreadyExistsError(InvalidInputError, FileExistsError):
    """The target is there already."""

    errno = codes.EEXIST


class IsAFolderError(InvalidInputError, IsADirectoryError):
    """A file was expected."""

    errno = codes.EISDIR


class NotAFolderError(InvalidInputError, NotADirectoryError):
    """A folder was expected."""

    errno = codes.ENOTDIR


class IsALinkError(InvalidInputError, OSError):
    """A file was expected, and symbolic links are not followed."""

    errno = codes.ELOOP


class NotEmptyError(InvalidInputError, OSError):
    """A folder cannot be removed, since it holds something."""

    errno = codes.ENOTEMPTY


class FileChangedError(VeilramError, OSError):
    """A file was replaced or changed between two reads of it."""

    errno = codes.ESTALE


class NotFoundError(VeilramError, FileNotFoundError):
    """No such vault, file or key."""

    exit_code = 3
    errno = codes.ENOENT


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


class IncompleteError(VeilramError):
    """All is done but for some entries, which the message names."""

    exit_code = 8
