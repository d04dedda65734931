"""Why a row cannot be read."""

NO_TIME = "no readable time"
NO_VALUE = "a value that is not a finite number"
NO_PRICE = "a price that is not a finite number"
NO_NUMBER = "text where `where` needs a number"
NO_DATE = "text where `where` needs a time"
NO_OBJECT = "no JSON object"
TOO_MANY_FIELDS = "more fields than there are columns"
TOO_FEW_FIELDS = "fewer fields than there are columns"
OPEN_QUOTE = "a quote that is not closed"
UNREADABLE = {
    NO_TIME: "Check the column that `events.time` names, or give its pattern in `events.time_format`",
    NO_VALUE: "Check the column that `events.value` names, or set that key to null",
    NO_PRICE: "Check the column that `events.price` names, or set that key to null",
    NO_NUMBER: "Compare that column with text in quotes",
    NO_DATE: "Write all of that column's times in one form",
    NO_OBJECT: "Write one object on each line",
    TOO_MANY_FIELDS: "Quote fields that hold the separator, or check `columns`, `options.sep` and `options.escape`",
    TOO_FEW_FIELDS: "Write a separator for each empty field, so that it is known which is missing",
    OPEN_QUOTE: "Leave `options.multiLine` out if fields hold line breaks",
}
"""The faults that make a row unreadable, each with the advice to give if there are many."""

MULTILINE_FIELD = "a line break in a quoted field"
AMBIGUOUS_NUMBER = "a number with separators or a currency sign"
BAD_ENCODING = "a character that may stand for bytes that are not UTF-8"
SLOW_FAULTS = (MULTILINE_FIELD, AMBIGUOUS_NUMBER, BAD_ENCODING)
"""Faults that the fast first pass only detects. If it finds any, a slower pass reads those rows properly."""
