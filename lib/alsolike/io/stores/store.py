"""What `export` needs from a database.

Each export is a *generation*, which is staged out of the readers' sight and then switched to in one step. Only the
generation that began last may write or switch. So an overtaken export, or a stray task, changes nothing.
"""

import os
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple
from urllib.parse import urlsplit

import pyarrow as pa

from alsolike.errors import InputError, register_secrets

CONNECT_SECONDS = 5


class Lists(NamedTuple):
    name: str
    """`recommendations`, `popular`, or `related:` and a carousel."""
    ids: pa.Array
    """Whose lists they are, as text."""
    items: pa.Array
    """Each list as JSON."""


class Owner(NamedTuple):
    key: str
    output: str


@dataclass
class Store(ABC):
    """One generation in one store. It holds no connection, as it is sent to the executors."""

    url: str = field(repr=False)
    prefix: str
    generation: int = field(init=False, default_factory=lambda: secrets.randbits(62))
    password: str | None = field(init=False, repr=False)
    """From the driver's environment, which executors do not have. One in the URL takes precedence."""

    product: ClassVar[str]
    password_variable: ClassVar[str]
    nul: ClassVar[str] = "\0"
    """What the character NUL in an id is stored as."""

    def __post_init__(self) -> None:
        self.password = os.environ.get(self.password_variable) or None
        register_secrets({"password": self.password or ""})

    def __str__(self) -> str:
        return f"{self.product} at {urlsplit(self.url).netloc.rpartition('@')[2]}"

    @abstractmethod
    def check(self) -> None:
        """Raises within seconds if the server cannot be used."""

    @abstractmethod
    def begin(self, owner: Owner, take_over: bool) -> None:
        """Makes this the generation that is being staged, instead of any other."""

    @abstractmethod
    def write(self, part: str, batches: Iterable[Lists]) -> None:
        """Runs on an executor. It consumes all batches, and a part that is written twice is stored once."""

    @abstractmethod
    def switch(self, counts: Mapping[str, int], as_of: str) -> None:
        """Shows this generation to readers, provided that it has this many lists under each name."""

    @abstractmethod
    def clean_up(self) -> None:
        """Ends this generation's staging, and deletes all that is neither shown nor being staged by another."""

    def _unusable(self, error: Exception) -> InputError:
        return InputError(
            f"{self} cannot be used: {one_line(error)}. Check the URL and the password, which may also be in "
            f"{self.password_variable}, and that the driver and the executors can reach the server."
        )

    def _bad_url(self) -> InputError:
        """Without the client's own message, which may quote the password."""
        return InputError(f"The URL of {self} has a database, an option or a % that the client does not understand.")

    def _not_ours(self, name: str) -> InputError:
        return InputError(f"{self} has {name}, which alsolike did not write. Move it, or set another `export.prefix`.")

    def _other_owner(self, output: str) -> InputError:
        return InputError(
            f"In {self}, the prefix {self.prefix} holds the export of another output, {output}. Set another "
            "`export.prefix`. If that output was moved or made anew, export once with `--set export.take_over=true`."
        )

    def _overtaken(self) -> InputError:
        return InputError(f"A later export to {self} has taken over, so this one changed nothing.")

    def _incomplete(self, name: str, found: int, written: int) -> InputError:
        return InputError(
            f"{self} holds {found:,} lists of {name!r}, but {written:,} were written, so readers keep the earlier "
            "export. Find out what evicts or deletes them, and export again."
        )


def one_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(". ")
