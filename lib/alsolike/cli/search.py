"""search: print the items nearest to a sum of items and tokens, in the published vectors."""

from collections.abc import Sequence

from pyspark.sql import functions as F

from alsolike import clock
from alsolike.api.vectors import TITLE, VECTORS, published_rows, published_space
from alsolike.dataset.columns import ITEM, RANK
from alsolike.errors import InputError
from alsolike.io.text_tables import print_table
from alsolike.jobs.job import Job

_LONGEST_TITLE = 60


def search(job: Job, items: Sequence[str], plus: Sequence[str], minus: Sequence[str]) -> None:
    if not (items or plus):
        raise InputError("Say what to search for, with --item or --plus.")
    space, table = published_space(job.spark, job.config.output), job.table(VECTORS)
    if job.as_of is not None and (as_of := table.as_of()) not in (None, job.as_of):
        raise InputError(f"`search` uses the published vectors, of {clock.show(as_of or 0)}. Leave --as-of out.")
    if not (found := space.search(items, plus, minus, job.config.k)):
        raise InputError("No other item has a vector.")
    rows = published_rows(table).select(F.col(ITEM).cast("string"), TITLE)
    rows = rows.where(F.col(ITEM).isin([item for item, _ in found]))
    titles = {item: "".join(filter(str.isprintable, title or ""))[:_LONGEST_TITLE] for item, title in rows.collect()}
    lines = [
        {RANK: rank, "item": item, TITLE: titles.get(item, ""), "cosine": cosine}
        for rank, (item, cosine) in enumerate(found, 1)
    ]
    print_table(" − ".join([" + ".join([*items, *plus]), *minus]), lines)
