"""The one error that users are meant to see, and help with wording messages."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any
from urllib.parse import unquote

ENCODING_REMEDY = "Name its encoding, as in `options: {encoding: windows-1252}`, or save it as UTF-8."

_SECRET_NAME = (
    r"(?i:password|passwd|secret|token(?![a-z])|credential(?!s?\.provider)|(?:access|account|api|private|encryption)"
    r"[._-]?key|\.sas\.)"
)
_SHORTEST_SECRET = 6  # masking a shorter text would garble ordinary words
_secrets: set[str] = set()


class InputError(Exception):
    """A fault in the config, the data or the machine. Its message names the cause and the remedy."""


def input_error_in(error: Exception) -> str | None:
    """The message, if this is an InputError or a Spark error that the user's input caused."""
    if isinstance(error, InputError):
        return str(error)
    text = str(error)
    if found := re.search(r"alsolike\.errors\.InputError: (.*)|\[USER_RAISED_EXCEPTION\] (.*) SQLSTATE", text):
        return found[1] or found[2]
    if found := re.search(r"maximum number of characters defined in your parser settings \((\d+)\)", text):
        return (
            f"A field of a CSV file is longer than the limit of {int(found[1]):,} characters. "
            "Look for a quote that is never closed, or raise `options.maxCharsPerColumn`."
        )
    if found := re.search(r"\[[A-Z_.]+\] ([^\n]*?)\.(?: [^\n]*)? SQLSTATE: 22\w+\n== SQL .*\n(.*)", text):
        return f"The condition `{found[2]}` fails on a row: {found[1]}. try_cast and try_divide let such rows fail it."
    if found := re.search(r"error while reading file (?:file://)?(\S+?)\.?\s", text):
        return None if "OutOfMemoryError" in text else unreadable_file(unquote(found[1]), root_cause(error))
    if found := re.search(r"Relative path in absolute URI: (.*)", text):
        return f"Hadoop cannot use the name {found[1]!r} here, as it has a colon. Rename that file or folder."
    return None


def root_cause(error: Exception) -> str:
    """The last exception named in a Java or Python trace."""
    text = str(error)
    named = re.findall(r"^(?:Caused by: |: )?[\w.$]+(?:Exception|Error)\w*: (.*)", text, re.MULTILINE)
    return (named[-1] if named else text.strip().partition("\n")[0] or type(error).__name__)[:1000].rstrip(". ")


def unreadable_file(name: str, cause: str) -> str:
    return f"{name} cannot be read: {cause}. If it is cut short or damaged, copy or export it again."


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else lists them."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if nearest := get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from: {', '.join(list(by_lower_case.values())[:40])}."


def register_secrets(*settings: Mapping[str, object]) -> None:
    """From now on `redacted` also masks the values of those settings whose names suggest a credential."""
    values = (str(value) for part in settings for name, value in part.items() if re.search(_SECRET_NAME, name))
    _secrets.update(value for value in values if len(value) >= _SHORTEST_SECRET)


def redacted(text: str) -> str:
    """Masks the credentials and query strings of URLs, known secrets, and values of keys named like a secret."""
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    text = re.sub(r"(://[^\s?]*\?)[\w.-]+=\S*", r"\1***", text)
    text = re.sub(r"(?<=://)(?:[^/\s@]*:[^\s@]*|[^/\s]*)@", "***@", text)
    text = re.sub(rf'({_SECRET_NAME}[\w.-]*" with value ).*', r"\1***", text)  # YAML's duplicate-key error
    return re.sub(rf"""({_SECRET_NAME}[\w.-]*["']?(?:=|: ))(?:"[^"\n]*"|'[^'\n]*'|[^\s;]+)""", r"\1***", text)


def masked(settings: Any, name: str = "") -> Any:
    """Nested settings with each string redacted, and *** for the value of any key named like a secret."""
    if isinstance(settings, dict):
        return {key: masked(value, key) for key, value in settings.items()}
    if isinstance(settings, list):
        return [masked(value, name) for value in settings]
    if not isinstance(settings, str):
        return settings
    return "***" if re.search(_SECRET_NAME, name) else redacted(settings)
