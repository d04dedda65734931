"""Where a SQL condition names columns, and what stands around each. Spark has no public parser that would tell."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""

_TOKEN = re.compile(rf"{TEXT}|`(?P<quoted>(?:[^`]|``)+)`|(?P<call>\w*)\s*\(|(?P<plain>[\w.]+)|\S")
_BEFORE_A_VALUE = re.compile(
    r"|[-+*/%<>=!|&^~,\[]|.*\(|and|or|not|case|when|then|else|between|[ri]?like|regexp|div|from|in|both|leading|trailing",
    re.IGNORECASE | re.DOTALL,
)
_TAKES_A_UNIT = re.compile(r"(date_?|time(stamp)?)(add|diff)")
_PASSES_ON = ("", "trim", "ltrim", "rtrim", "coalesce", "nvl", "ifnull", "greatest", "least")


@dataclass
class Call:
    """A function and its arguments, or plain parentheses, which have no name."""

    name: str
    start: int
    end: int = 0
    arguments: int = 1


@dataclass(frozen=True)
class Mention:
    column: str
    span: tuple[int, int]
    before: str
    after: str
    """The rest of the condition, outside any parentheses and functions that pass the value on, such as coalesce."""
    call: Call | None
    """The call of which the column is a whole argument, if any."""

    def beside(self, operator: str, value: str) -> str | None:
        """The value that such an operator compares it with, on either side. Both are patterns."""
        found = re.match(rf"\s*(?:{operator})\s*({value})", self.after, re.IGNORECASE)
        found = found or re.search(rf"(?<![\w.])({value})\s*(?:{operator})\s*$", self.before, re.IGNORECASE)
        return found[1] if found else None


def mentions_in(sql: str, columns: list[str]) -> Iterator[Mention]:
    """Skips a column's name where it is used as a keyword, as in `interval 3 day` or `CAST(x AS date)`."""
    names, calls, found = {name.lower(): name for name in columns}, list[Call](), []
    previous = ""
    for token in _TOKEN.finditer(sql):
        if (function := token["call"]) is not None:
            is_keyword = function.lower() != "in" and _BEFORE_A_VALUE.fullmatch(function)
            calls.append(Call("", token.end() - 1) if is_keyword else Call(function.lower(), token.start()))
        elif calls and token[0] == ")":
            calls.pop().end = token.end()
        elif calls and token[0] == ",":
            calls[-1].arguments += 1
        elif name := names.get((token["plain"] or token["quoted"] or "").replace("``", "`").lower()):
            is_value = _BEFORE_A_VALUE.fullmatch(previous) and not re.match(r"\s*['\"\d]", sql[token.end() :])
            if token["quoted"] or is_value:
                found.append((name, token, previous.endswith("("), calls.copy()))
        previous = token[0]
    for name, token, is_first, around in found:
        if not (token["plain"] and is_first and _starts_with_a_unit(around[-1])):
            yield _widened(name, token.span(), sql, around)


def _starts_with_a_unit(call: Call) -> bool:
    return call.name == "extract" or (call.arguments == 3 and bool(_TAKES_A_UNIT.fullmatch(call.name)))


def _widened(column: str, span: tuple[int, int], sql: str, around: list[Call]) -> Mention:
    start, end = span
    for call in reversed(around):
        starts = re.search(r"([(,]|\bfrom)\s*$", sql[:start], re.IGNORECASE)
        if not starts or not re.match(r"\s*([,)]|as\b)", sql[end:], re.IGNORECASE):
            break
        if call.name not in _PASSES_ON or not call.end:
            return Mention(column, span, sql[:start], sql[end:], call)
        start, end = call.start, call.end
    return Mention(column, span, sql[:start], sql[end:], None)
