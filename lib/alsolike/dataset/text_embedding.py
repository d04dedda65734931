"""`items.embed`: makes a text of each item's columns, and embeds the new and changed ones on the executors."""

import logging
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from alsolike.dataset.attribute_encoding import labels, numbers
from alsolike.dataset.block import Block
from alsolike.dataset.ids import Ids
from alsolike.dataset.item_groups import column, inherited
from alsolike.dataset.limits import Limits
from alsolike.dataset.log import Catalogue, Log
from alsolike.dataset.names import require_name
from alsolike.dataset.text_encoder import TextEncoder
from alsolike.dataset.text_vectors import REDUCED_DIMENSIONS, TextVectors, quantised
from alsolike.errors import InputError
from alsolike.kernels.jit import Array
from alsolike.settings import OneOrMore, Settings

logger = logging.getLogger(__name__)

_LONGEST_TEXT = 2_000
_TEXTS_PER_TASK = 2_000
_TEXTS_PER_JOB = 500_000  # bounds what the driver sends and receives at once


class EmbedSettings(Settings):
    model: str = Field(min_length=1)
    """A sentence-transformers model: its name on the Hugging Face hub, or a folder that every executor can read."""
    revision: str | None = Field(None, min_length=1)
    """A branch, tag or commit of a model on the hub. Defaults to the newest, so an update there embeds all again."""
    columns: Annotated[list[str] | None, OneOrMore] = Field(None, min_length=1)
    """The columns of `items` that make an item's text, in order. Defaults to the title, categories and tags."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"model": given} if isinstance(given, str) else given

    def encoder(self) -> TextEncoder:
        return TextEncoder.find(self.model, self.revision)


def with_pending_text(log: Log, settings: EmbedSettings) -> Log:
    """Settles and checks the columns. It needs neither the model nor the extra."""
    catalogue, roles = log.catalogue, log.catalogue.roles
    if settings.columns:
        names = [require_name(catalogue.names, name, "items", "items.embed.columns") for name in settings.columns]
    else:  # a category's number means nothing to a text model
        names = [roles.title] if roles.title else []
        names += [name for name in [*roles.categories, *roles.tags] if numbers(column(catalogue, name)) is None]
    if not names:
        raise InputError("`items.embed` found no title, categories or tags in `items`. Set `items.embed.columns`.")
    if all(labels(column(catalogue, name)).null_count == log.item_count for name in names):
        raise InputError(f"No item has any text in {', '.join(names)}. Name others in `items.embed.columns`.")
    pending = TextVectors.pending(list(dict.fromkeys(names)), log.item_count)
    return log.with_catalogue(replace(catalogue, text=pending))


def with_text_vectors(log: Log, encoder: TextEncoder, limits: Limits, earlier: TextVectors | None = None) -> Log:
    """Computes a log's pending vectors. A text that `earlier` has from the same model is not embedded again."""
    if log.catalogue.text is None:
        return log
    columns = log.catalogue.text.columns
    # Distinct and in the order of their hashes, so that no batch depends on the order of the rows.
    texts, text_of_item = Ids.encode(texts_of(log.catalogue, columns))
    if earlier is not None and earlier.model != encoder.identity:
        logger.info("The text model has changed, so no stored vector is reused")
        earlier = None
    # One word shows whether executors can load the model, and how long its vectors are.
    dimensions = (earlier.vectors if earlier else _embedded(log, encoder, pa.array(["word"]))).shape[1]
    size = log.item_count * (dimensions + 4 * min(dimensions, REDUCED_DIMENSIONS))
    limits.check_model_size(f"The text vectors of {log.item_count:,} items", size, "Use a smaller `items.embed.model`")
    vectors, is_new = np.zeros((len(texts), dimensions), np.int8), np.ones(len(texts), bool)
    if earlier:
        _, known, rows = np.intersect1d(texts.hashes, earlier.hashes, return_indices=True)
        vectors[known], is_new[known] = earlier.vectors[rows], False
    new = np.flatnonzero(is_new)
    for start in range(0, len(new), _TEXTS_PER_JOB):
        part = new[start : start + _TEXTS_PER_JOB]
        vectors[part] = _embedded(log, encoder, texts.text.take(part))
    logger.info("Embedded %s new or changed texts, reused %s", f"{len(new):,}", f"{len(texts) - len(new):,}")
    text = TextVectors(encoder.identity, texts.hashes, vectors, columns).take(text_of_item)
    return log.with_catalogue(replace(log.catalogue, text=text))


def texts_of(catalogue: Catalogue, columns: list[str]) -> pa.Array:
    """One per item, such as `Alien (1979). Horror, Sci-Fi`, or null if all its columns are empty."""
    texts, *others = (pc.replace_substring(inherited(catalogue, name), "|", ", ") for name in columns)
    for other in others:
        texts = pc.coalesce(pc.binary_join_element_wise(texts, other, pa.scalar(". ", texts.type)), texts, other)
    return pc.utf8_slice_codeunits(texts, 0, _LONGEST_TEXT)


def _embedded(log: Log, encoder: TextEncoder, texts: pa.Array) -> Array:
    """int8[texts, dimensions]. Tasks are cut by the number of texts alone, never by the number of executors."""
    shared, tasks = log.blocks.share(texts), -(-len(texts) // _TEXTS_PER_TASK)
    sender = int(np.flatnonzero(log.summary.block_users)[0])

    def embed(task: int, _: list[None]) -> Array | str:
        start, stop = (number * len(shared.value) // tasks for number in (task, task + 1))
        try:
            return quantised(encoder.encode(shared.value[start:stop].to_pylist()))
        except InputError as error:  # Spark would retry the task, and log a traceback each time
            return str(error)

    parts = log.blocks.exchange(tasks, partial(_task_numbers, sender, tasks), embed).collect()
    if refusal := next((part for part in parts if isinstance(part, str)), None):
        raise InputError(refusal)
    return np.concatenate(parts)


def _task_numbers(sender: int, tasks: int, block: Block) -> list[tuple[int, None]]:
    return [(task, None) for task in range(tasks)] if block.number == sender else []
