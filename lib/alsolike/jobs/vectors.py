"""vectors: learn item vectors, and write them and the derived tables that the config asks for."""

import logging

from alsolike.api.vectors import TOKEN_VECTORS, VECTOR_LABELS, VECTORS, make_vectors
from alsolike.dataset.columns import ITEM
from alsolike.dataset.log import Log
from alsolike.embeddings.pipeline import EmbeddingResults
from alsolike.io.text_tables import print_table
from alsolike.jobs.job import Job
from alsolike.jobs.publishing import guards
from alsolike.jobs.publishing.metric_tables import write_rows
from alsolike.jobs.publishing.publish import Output, id_types, publish

logger = logging.getLogger(__name__)


def vectors(job: Job) -> None:
    """Nothing is written until all has been computed."""
    settings, published = job.config.vectors, job.table(VECTORS).read()
    asked = {"similar_items": settings.similar, "similarities": settings.pairs}
    asked |= {"item_groups": settings.groups, "imputed": settings.impute}  # type: ignore[dict-item]
    for name in [TOKEN_VECTORS, "metrics", *filter(asked.get, asked)]:
        job.table(name).read()
    pairs = settings.pairs.read(job.spark) if settings.pairs else None
    prepared = (data := job.read()).prepared
    guards.check_source(job, prepared, data.goal, VECTORS)
    log, as_of, item_type = prepared.log, prepared.log.summary.as_of, id_types(job, prepared).item
    if published is not None and not job.config.id_types.item:
        item_type = published.schema[ITEM].dataType
    outcome, tables = make_vectors(data, item_type, pairs)
    _report(job, log, outcome)
    publish(job, prepared, Output(tables))
    if outcome.metrics:
        write_rows(job, "metrics", VECTOR_LABELS, {as_of: outcome.metrics})


def _report(job: Job, log: Log, outcome: EmbeddingResults) -> None:
    index, known = outcome.index, int(log.known_items.sum())
    search = "exact" if index.lists is None else f"through an index, with a recall of {index.recall:.3f}"
    logger.info("%s of %s items have a vector. Search is %s.", f"{len(index.among):,}", f"{known:,}", search)
    job.tracker.metrics |= {f"vectors.{row.slice.replace('=', '.')}.{row.metric}": row.value for row in outcome.metrics}
    if outcome.metrics:
        rows = [{"of": row.slice, "metric": row.metric, "value": row.value, "on": row.users} for row in outcome.metrics]
        print_table(outcome.label, rows)
