"""For `init`: finds a catalogue among the files beside the log."""

import logging
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession

from alsolike.config.job_config import JobConfig
from alsolike.dataset.attribute_encoding import labels, numbers
from alsolike.dataset.attributes import Attributes
from alsolike.dataset.column_profiles import words_of
from alsolike.dataset.column_roles import RoleSettings, find_roles
from alsolike.dataset.columns import ITEM
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log
from alsolike.dataset.names import is_among
from alsolike.errors import root_cause
from alsolike.io.files import Files, escape_glob
from alsolike.io.sources.attributes import ItemSource, read_attributes
from alsolike.io.sources.columns import own_columns, quoted
from alsolike.io.sources.id_columns import as_id_text
from alsolike.io.sources.listing import format_of, is_hidden

logger = logging.getLogger(__name__)

_MOST_TRIED = 12
_MOST_FOLDERS = 30
_MOST_ENTRIES = 500
_MOST_BYTES = 512 << 20
_MOST_PACKED_BYTES = 64 << 20
_MOST_ROWS = 5_000_000
_MOST_ID_COLUMNS = 4
_FIRST_ROWS = 1000
_LEAST_COVERAGE = 0.9
_WORTH_MENTIONING = 0.5
_LEAST_DISTINCT = 0.9
_FEWEST_TO_COINCIDE = 50
_ITEMS = "item|product|catalog|catalogue|article|artikel|sku|movie|film|book|game|track|song|listing|content"
_USERS = re.compile(r"user|customer|household|visitor|member|client|account|people|demograph|kunde")
_ID_TYPES = ("string", "tinyint", "smallint", "int", "bigint", "float", "double", "decimal")


@contextmanager
def passing_over(what: str) -> Iterator[None]:
    """Nobody asked for this to be read, so neither its faults nor the remarks on it are shown, unless --verbose."""
    ours = logging.getLogger("alsolike")
    level = ours.level
    ours.setLevel(level if logger.isEnabledFor(logging.DEBUG) else logging.ERROR)
    try:
        yield
    except Exception as error:
        logger.debug("Passed over %s: %s", what, root_cause(error))
    finally:
        ours.setLevel(level)


class FoundCatalogue(NamedTuple):
    section: dict[str, Any]
    """The config's `items`."""
    coverage: float
    """The share of the log's items that it has."""
    merit: tuple[bool, bool, float, int]

    @property
    def is_complete(self) -> bool:
        return self.coverage >= _LEAST_COVERAGE


@dataclass(frozen=True)
class CatalogueSearch:
    spark: SparkSession
    config: JobConfig
    log: Log
    usual_names: dict[str, list[str]]
    """What columns of `user` and `item` ids tend to be called."""

    def best(self) -> FoundCatalogue | None:
        """The table that says most about the log's items, if any fits."""
        logger.info("Looking for a catalogue beside the log")
        found, paths = [], list[str]()
        with passing_over("the log's folder"):
            paths = self._neighbours()
        for path in paths:
            with passing_over(path):
                if section := self._section({"path": escape_glob(path)}):
                    found.append(self._judged(section))
        return max(found, key=lambda one: (one.is_complete, one.merit), default=None)

    def _neighbours(self) -> list[str]:
        """Files, and folders of one table, as the user would write their paths. The likeliest names come first."""
        events, files = self.config.events[0], Files(self.spark)
        if events.path is None:
            return []
        members = events.members(self.spark)
        own = {files.absolute(self.config.output), *(files.absolute(file.name) for file in members)}
        own |= {path[: slash.start()] for path in own for slash in re.finditer("/", path)}
        entries = [
            (posixpath.join(folder, name), size)
            for folder in _folders_beside(events.path, files)
            for place in [files.absolute(folder or ".").rstrip("/")]
            for name, size in files.entries(folder or ".").items()
            if not is_hidden(name) and f"{place}/{name}" not in own and (size is None or format_of(name))
        ]
        entries.sort(key=lambda entry: (not re.search(self._item_words, _stem(entry[0])), entry[1] is None, entry[0]))
        paths, folders = list[str](), 0
        for path, size in entries:
            folders += size is None
            with passing_over(path):
                if size is None and folders <= _MOST_FOLDERS:
                    size = _size_of_table(path, files)
                # These are unpacked whole, or cannot be split.
                is_packed = format_of(path) in ("zip", "workbook", "json") or files.is_compressed(path)
                if size and size <= (_MOST_PACKED_BYTES if is_packed else _MOST_BYTES):
                    paths.append(path)
            if len(paths) == _MOST_TRIED:
                break
        return paths

    def _section(self, section: dict[str, Any]) -> dict[str, Any] | None:
        """With `item` and `columns` where they are needed, or None if the table is no catalogue of this log."""
        events, source = self.config.events[0], self._source(section)
        frame = source.scan(self.spark)
        names = own_columns(frame)
        has_users = any(is_among(name, self._names_of("user")) for name in names)
        if len(names) < 2 or (has_users and any(is_among(name, [events.time or ""]) for name in names)):
            return None
        for name, ids in self._unique_columns(frame):
            is_named = is_among(name, self._names_of("item"))
            if np.mean(ids.find(self._items) >= 0) < (_WORTH_MENTIONING if is_named else _LEAST_COVERAGE):
                continue
            if _is_like_an_id(name, ids):  # the file has no header
                columns = [ITEM if one == name else f"column_{at + 1}" for at, one in enumerate(names)]
                is_meant = self._is_meant("id" if name == names[0] else name, ids, source.place)
                return section | {"columns": columns} if is_meant and format_of(source.place) != "parquet" else None
            if is_named or (not has_users and self._is_meant(name, ids, source.place)):
                defaults = [one for usual in source.id_columns for one in names if is_among(one, [usual])]
                return section if defaults[:1] == [name] else section | {"item": name}
        return None

    def _unique_columns(self, frame: DataFrame) -> Iterator[tuple[str, Ids]]:
        """The columns in which hardly a value repeats. The first rows rule out most, and most event files."""
        names = [name for name, kind in frame.dtypes if name in own_columns(frame) and kind.startswith(_ID_TYPES)]
        names.sort(key=lambda name: not is_among(name, self._names_of("item")))

        def read(chosen: Sequence[str], rows: int) -> pa.Table:
            texts = (as_id_text(frame, quoted(name)).alias(str(at)) for at, name in enumerate(chosen))
            return frame.select(*texts).limit(rows).toArrow().rename_columns(list(chosen))

        def unique(values: pa.ChunkedArray) -> Ids | None:
            ids, _ = Ids.encode(labels(values.combine_chunks()))
            return ids if len(ids) >= _LEAST_DISTINCT * len(values) else None

        start = read(names, _FIRST_ROWS)
        found = [(name, ids) for name in names if (ids := unique(start[name])) and self._may_match(ids)]
        for name, first_ids in found[:_MOST_ID_COLUMNS]:
            if len(start) < _FIRST_ROWS:
                yield name, first_ids
            elif len(whole := read([name], _MOST_ROWS)) < _MOST_ROWS and (ids := unique(whole[name])):
                yield name, ids

    def _may_match(self, ids: Ids) -> bool:
        """Spares reading all titles and links: ids that are far longer than the log's cannot be the same."""
        longest = pc.max(pc.binary_length(self._items.text)).as_py()
        return bool(pc.min(pc.binary_length(ids.text)).as_py() <= longest + 2)

    def _is_meant(self, name: str, ids: Ids, path: str) -> bool:
        """Whether a column that is not named like the item matches by more than chance, as any 1, 2, 3, … would."""
        stem, values, wanted = _stem(path), numbers(ids.text), numbers(self._items.text)
        if values is None or wanted is None:
            return True
        least, most = np.nanquantile(wanted, [0.05, 0.95])
        if 2 * np.count_nonzero((values >= least) & (values <= most)) < most - least:
            return True
        if not re.fullmatch(rf"((?:{self._item_words}) ?)?(id|code|no|nr|number|key)", words_of(name)):
            return False
        # `products_new` and `product_master` list products, and `product_categories` does not.
        if re.search(rf"\b({self._item_words})(s\b|( (\d+|data|export|info|list|master|meta|metadata))*$)", stem):
            return True
        are_the_same = _FEWEST_TO_COINCIDE <= len(ids) == len(self._items) != self.log.summary.users
        return are_the_same and not _USERS.search(stem)

    def _judged(self, section: dict[str, Any]) -> FoundCatalogue:
        """Reads the table as a job will, so that one that a job would refuse is not proposed."""
        table = Attributes.of(read_attributes(self.spark, self._source(section), "item")[0].toArrow())
        if (attributes := table.aligned(table.ids)) is None:
            raise ValueError("it has no attributes")
        roles = find_roles(attributes, np.ones(len(attributes), bool), RoleSettings())
        coverage = float(np.mean(table.ids.find(self._items) >= 0))
        merit = bool(roles.title), bool(roles.categories or roles.tags), coverage, attributes.num_columns
        return FoundCatalogue(section, coverage, merit)

    def _source(self, section: dict[str, Any]) -> ItemSource:
        source = ItemSource(**section)
        source.follow(self.config.conventions)
        return source

    def _names_of(self, key: str) -> list[str]:
        return [getattr(self.config.events[0], key), *self.usual_names[key]]

    @cached_property
    def _items(self) -> Ids:
        return self.log.catalogue.ids[np.flatnonzero(self.log.summary.item_events)]

    @cached_property
    def _item_words(self) -> str:
        """A log with a `recipe_id` has its catalogue in `recipes`."""
        own = re.sub(r" ?(id|code|no|number)$", "", words_of(self.config.events[0].item))
        return f"{_ITEMS}|{re.escape(own)}" if len(own) > 2 else _ITEMS


def _folders_beside(path: str, files: Files) -> list[str]:
    """The folder that holds the log. For a glob, the folder that it starts in and the one above that."""
    root = path = path.rstrip("/")
    while re.search(r"[*?\[{\\]", root) and not files.exists(root):
        root = posixpath.dirname(root)
    if not root:
        return [root]
    above = posixpath.join(root, "..") if posixpath.basename(root) in (".", "..") else posixpath.dirname(root)
    return [root] * (root != path) + [above] * (above != root and not above.endswith(":"))


def _size_of_table(folder: str, files: Files) -> int | None:
    """None unless it is a Delta table or holds files of one format, with no folders but key=value, and is not huge."""
    folders, formats, size, seen = [folder], set(), 0, 0
    for current in folders:
        entries = {name: one for name, one in files.entries(current).items() if not is_hidden(name)}
        below = [name for name, one in entries.items() if one is None]
        formats |= {format_of(name) for name in entries if name not in below}
        size, seen = size + sum(filter(None, entries.values())), seen + len(entries)
        if seen > _MOST_ENTRIES or len(formats) > 1 or None in formats or not all("=" in name for name in below):
            return None
        folders += [f"{current}/{name}" for name in below]
    return size if formats == {"parquet"} or size <= _MOST_PACKED_BYTES else None


def _stem(path: str) -> str:
    return words_of(posixpath.basename(path).partition(".")[0])


def _is_like_an_id(name: str, ids: Ids) -> bool:
    shape = re.sub(r"\d+", "9", name)
    return "9" in shape and shape in pc.replace_substring_regex(ids.text[:_FIRST_ROWS], r"\d+", "9").to_pylist()
