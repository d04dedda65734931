"""Tables for people to read, on standard output."""

from collections.abc import Mapping, Sequence

from tabulate import tabulate


def print_table(title: str, rows: Sequence[Mapping[str, object]]) -> None:
    # Text stays text: tabulate would read the id 007 as the number 7.
    text_columns = [number for number, value in enumerate(rows[0].values()) if isinstance(value, str)]
    print(f"\n{title}\n{tabulate(rows, 'keys', floatfmt='.4f', intfmt=',', disable_numparse=text_columns)}\n")
