"""show: print one user's published list with its reasons, or one item's carousels."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from alsolike import clock
from alsolike.config.online_config import OnlineConfig, load_online_config
from alsolike.dataset.columns import RANK, SCORE, SOURCE
from alsolike.dataset.titles import titles_of
from alsolike.errors import InputError
from alsolike.io.artifact_layout import RECOMMENDATIONS, RELATED_TABLE
from alsolike.io.text_tables import print_table
from alsolike.online.answers import Answer, ItemId
from alsolike.online.files import ArrowFiles, OutputFiles, local_folder
from alsolike.online.items import Items
from alsolike.online.model import OnlineModel, Source
from alsolike.reasons.wording import are_purchases, in_words
from alsolike.scoring.user_lists import REASON, Reason

_LONGEST_TITLE = 60


def show(
    conf: Path, overrides: Sequence[str], as_of: str | None, user: str | None, item: str | None, verbose: bool
) -> None:
    config, table = load_online_config(conf, overrides), RELATED_TABLE if user is None else RECOMMENDATIONS
    files: OutputFiles
    if (is_here := bool((folder := local_folder(config.output)) and folder.is_dir())) or not find_spec("pyspark"):
        files = ArrowFiles(config.output, config.storage_options)
    else:  # it may be on HDFS, or need credentials that only Spark has
        from alsolike.cli.hadoop_files import HadoopFiles
        from alsolike.config.loading import load_config

        files = HadoopFiles(load_config(conf, overrides), verbose)
    if not files.names(f"{table}/_delta_log"):
        raise InputError(f"Nothing is published at {config.output}/{table}. Run `alsolike run` first.")
    model = Source(files, None, (table,), is_here, has_exclusions=bool(config.rules.get("exclude"))).load()
    published = clock.parse(model.as_of.isoformat())
    if as_of is not None and clock.parse(as_of, config.timezone) != published:
        raise InputError(
            f"`show` prints the published lists, which are for {clock.show(published)}. Leave --as-of out."
        )
    if user is None:
        _show_item(model, config, str(item))
    else:
        _show_user(model, config, user)


def _show_item(model: OnlineModel, config: OnlineConfig, item: str) -> None:
    items = model.published_carousels.items
    answers = {name: answer for name in sorted(model.carousels) if (answer := model.related(item, name))}
    if not answers:
        raise InputError(f"The item {item!r} has no carousel. Ids look like {items.catalogue.ids.text[0].as_py()!r}.")
    titles = _titles(items, config, [item, *(row.item_id for answer in answers.values() for row in answer)])
    for name, answer in answers.items():
        print_table(f"{name}, beside {item} {titles[item]}", _lines(answer, titles))


def _show_user(model: OnlineModel, config: OnlineConfig, user: str) -> None:
    number, _, stored = model.find(user)
    layer, answer = model.layers[number], model.recommend(user, explain=stored is not None)
    if not answer:
        raise InputError(f"The rules leave no item for the user {user!r}.")
    titles = _titles(layer.items, config, [item for row in answer for item in (row.item_id, *row.because)])
    lines = _lines(answer, titles)
    if stored is None:
        print_table(f"The user {user!r} has no list of their own. Users who are not in the log get:", lines)
        return
    purchases = are_purchases(layer.rules.signals.targets or list(layer.summary.kind_events), layer.summary)
    for line, row in zip(lines, answer, strict=True):
        because = [titles[item] or str(item) for item in row.because]
        line[REASON] = in_words(Reason[str(row.reason).upper()], because, purchases)
    print_table(f"The list of {user}, as of {clock.show(layer.summary.as_of)}", lines)


def _lines(answer: Answer, titles: dict[ItemId, str]) -> list[dict[str, Any]]:
    return [
        {RANK: rank, "item": str(row.item_id), "title": titles[row.item_id], SCORE: row.score, SOURCE: row.source}
        for rank, row in enumerate(answer, 1)
    ]


def _titles(items: Items, config: OnlineConfig, ids: list[ItemId]) -> dict[ItemId, str]:
    """Without control characters, which a terminal would obey."""
    titles, numbers = titles_of(items.catalogue, config.report.get("title")), items.numbers(list(map(str, ids)))
    found = [""] * len(ids) if titles is None else [str(title or "") for title in titles.take(numbers).to_pylist()]
    shown = ("".join(char if char.isprintable() else " " for char in title[:_LONGEST_TITLE]) for title in found)
    return dict(zip(ids, shown, strict=True))
