"""How a file system reaches its vault: in its own process, after a fork, and from a pickle."""

from __future__ import annotations

import os
from typing import Any

from .._convert import Data
from .._errors import InvalidInputError
from .._vault import Vault

_SERVER = "veilram://"


class Connection:
    """`options` are the arguments of `Vault.open`, but for the password."""

    def __init__(
        self, options: dict[str, Any], password: str | Data | None, vault: Vault | None
    ) -> None:
        self._options = options
        self._password = password
        self._vault = vault
        self._process = os.getpid()

    def vault(self) -> Vault:
        """Opens the vault if this process has not done so."""
        if self._vault is None or self._process != os.getpid():
            self._check_is_no_snapshot()
            has_secret = "identity" in self._options or "VEILRAM_PASSWORD" in os.environ
            if self._password is None and not has_secret:
                raise InvalidInputError(
                    "this file system came from a pickle or a fork without its password; "
                    "set VEILRAM_PASSWORD in this process"
                )
            self._vault = Vault.open(password=self._password, **self._options)
            self._process = os.getpid()
        return self._vault

    def _check_is_no_snapshot(self) -> None:
        if "snapshot" in self._options:
            raise InvalidInputError("a snapshot stays in its process; use at_snapshot in the other")

    def _has_token(self) -> bool:
        return bool(self._options["location"].lstrip().startswith(_SERVER))

    def public_options(self) -> dict[str, Any]:
        """The file system's arguments, without a password or a server's token."""
        options = {name: value for name, value in self._options.items() if value is not None}
        location = options.pop("location")
        return {"vault": location.rpartition("/")[0] if self._has_token() else location, **options}

    def check_portable(self) -> None:
        """Fails if the public options are not enough to reach the vault."""
        self._check_is_no_snapshot()
        if self._has_token():
            raise InvalidInputError(
                "a server's address holds its token, and so is never pickled or written as JSON; "
                'keep the address in a file, and give vault="@FILE"'
            )

    def __reduce__(self) -> Any:
        raise TypeError("this holds a password, and cannot be pickled")
