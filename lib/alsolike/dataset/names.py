"""Finding a column by its name, however that is spelt."""

import re
from collections.abc import Iterable, Sequence

from alsolike.errors import InputError, suggest


def folded(name: str) -> str:
    """`user_id`, `User ID`, `userId` and `user.id` are one name. `#2` marks the second column of a name."""
    return re.sub(r"(?<=\S)#\d+$|[\s_.\-\"\ufeff]", "", name).casefold()


def is_among(name: str, names: Iterable[str]) -> bool:
    return folded(name) in map(folded, names)


def mentions(condition: str, name: str) -> bool:
    """Whether SQL text has the name as a word."""
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", condition, re.IGNORECASE))


def find_name(names: Iterable[str], wanted: str) -> str | None:
    """The name that matches ignoring case, or else ignoring spaces, underscores, dots and dashes too."""
    alike = [name for name in names if folded(name) == folded(wanted)]
    found = [name for name in alike if name.strip().lower() == wanted.strip().lower()] or alike
    if len(found) > 1:
        raise InputError(f"{wanted!r} could be the column {' or '.join(map(repr, found))}. Name one in the config.")
    return found[0] if found else None


def require_name(names: Sequence[str], wanted: str, table: str, key: str) -> str:
    if not names:
        raise InputError(f"`{key}` needs `{table}` in the config, with a column {wanted!r}.")
    if (name := find_name(names, wanted)) is None:
        raise InputError(f"`{table}` has no column {wanted!r} for `{key}`. {suggest(wanted, names)}")
    return name
