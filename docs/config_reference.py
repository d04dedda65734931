"""Writes config.md from the settings classes: python docs/config_reference.py"""

import json
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from pydantic import ByteSize

from alsolike.carousels.presets import Carousel
from alsolike.config.job_config import Guards, IdTypeSettings, JobConfig, Refresh
from alsolike.config.sections import Evaluation, RatingSettings, UserRuleSettings, VectorSettings
from alsolike.cooccurrence.scopes import Scope
from alsolike.dataset.confidence import Confidence, Release
from alsolike.dataset.limits import Limits
from alsolike.dataset.text_embedding import EmbedSettings
from alsolike.embeddings.cosine_filter import CosineFilter
from alsolike.embeddings.groups import Grouping
from alsolike.embeddings.retrofitting import Retrofitting
from alsolike.evaluation.comparison import Backtest
from alsolike.evaluation.report import Reporting
from alsolike.evaluation.tuning import Tuning
from alsolike.io.artifacts import Retention
from alsolike.io.sources.attributes import ItemSource, UserSource
from alsolike.io.sources.events import EventSource
from alsolike.io.sources.side_tables import Exclusions, ItemPairs, ListSource, OwnVectors, PairSource, VectorSource
from alsolike.io.sources.source import Source
from alsolike.io.stores.settings import Export
from alsolike.io.tracking import Tracking
from alsolike.metrics.slices import Slicing
from alsolike.models.base import MODELS, Model
from alsolike.models.cooccurrence import Cross, Mask
from alsolike.models.mf import Offsets
from alsolike.models.space import Range
from alsolike.ranking.learning import SecondStageSettings
from alsolike.ranking.rankers import Ranker
from alsolike.ratings.baselines import Constant
from alsolike.ratings.factorised import WithOffsets
from alsolike.ratings.knn import Knn
from alsolike.ratings.predictor import Predictor
from alsolike.scoring.rule_settings import Boost, Diversity
from alsolike.settings import Settings, field_docs, format_duration

INTRODUCTION = """\
# Config reference

A config is one YAML file. `--set key=value` overrides a key, with dots for nested ones: `--set model.rank=32`.
Paths are relative to the working folder. A duration is a number and a unit: `90s`, `30m`, `2h`, `14d` or `4w`.
`python docs/config_reference.py` writes this page.
"""
SECTIONS = [
    ("Top level", JobConfig, Settings),
    ("Any source: `events`, `items`, `users`", Source, Settings),
    ("`events`", EventSource, Source),
    ("`items`", ItemSource, Source),
    ("`items.embed`", EmbedSettings, Settings),
    ("`users`", UserSource, Source),
    ("`confidence`", Confidence, Settings),
    ("`confidence.release`", Release, Settings),
    ("Any model", Model, Settings),
    *((f"`type: {name}`", model, Model) for name, model in sorted(MODELS.items())),
    ("A co-occurrence's `mask`", Mask, Settings),
    ("Each of a co-occurrence's `cross`", Cross, Settings),
    ("Each of `rankers`", Ranker, Settings),
    ("`rules`", UserRuleSettings, Settings),
    ("Each of `rules.boost`", Boost, Settings),
    ("`rules.diversity`", Diversity, Settings),
    ("`rules.exclude`, a source", Exclusions, Source),
    ("Each of `related`", Carousel, Settings),
    ("A carousel's `judge`", Scope, Settings),
    ("A carousel's `ranker`", SecondStageSettings, Settings),
    ("`evaluation`", Evaluation, Settings),
    ("Each of `evaluation.lists`, a source", ListSource, Source),
    ("Each of `evaluation.slices`", Slicing, Settings),
    ("`evaluation.vectors`, a source", VectorSource, Source),
    ("`vectors`", VectorSettings, Settings),
    ("Each of `vectors.own`, a source", OwnVectors, Source),
    ("`vectors.pairs`, a source", ItemPairs, Source),
    ("`vectors.adjust`", Retrofitting, Settings),
    ("`vectors.groups`", Grouping, Settings),
    ("A carousel's `alike`", CosineFilter, Settings),
    ("`backtest`", Backtest, Settings),
    ("`tune`", Tuning, Settings),
    ("A range in `tune.space`", Range, Settings),
    ("`report`", Reporting, Settings),
    ("`ratings`", RatingSettings, Settings),
    ("`ratings.pairs`, a source", PairSource, Source),
    ("Any of `ratings.predictors` (`mf` also has the model's keys)", Predictor, Settings),
    ("The predictor `constant`", Constant, Predictor),
    ("The predictors `biases`, `user_knn` and `item_knn`", Offsets, Settings),
    ("The predictors `user_knn` and `item_knn`", Knn, WithOffsets),
    ("`id_types`", IdTypeSettings, Settings),
    ("`guards`", Guards, Settings),
    ("`refresh`", Refresh, Settings),
    ("`export`", Export, Settings),
    ("`keep`", Retention, Settings),
    ("`limits`", Limits, Settings),
    ("`mlflow`", Tracking, Settings),
]


def shown(default: object) -> str:
    if isinstance(default, Model):
        return f"`{default.type}`"
    if isinstance(default, list) and any(isinstance(part, Ranker) for part in default):
        return "`[{}]`"
    if default in (None, {}, []) or isinstance(default, Settings):
        return ""
    if isinstance(default, timedelta):
        return f"`{format_duration(default)}`"
    if isinstance(default, ByteSize):
        return f"`{default.human_readable()}`"
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


def lines() -> Iterator[str]:
    yield INTRODUCTION
    for title, section, base in SECTIONS:
        yield f"## {title}\n"
        if base is Model:
            yield f"{section.__doc__}\n"
        if fields := {name: field for name, field in section.model_fields.items() if name not in base.model_fields}:
            yield "| Key | Default | Meaning |\n|---|---|---|"
            for name, field in sorted(fields.items(), key=lambda named: not named[1].is_required()):
                most = "".join(f" At most {rule.le:,.0f}." for rule in field.metadata if hasattr(rule, "le"))
                default = "required" if field.is_required() else shown(field.default)
                yield f"| `{name}` | {default} | {field_docs(section)[name]}{most} |"
            yield ""


if __name__ == "__main__":
    Path(__file__).with_name("reference").joinpath("config.md").write_text("\n".join(lines()), encoding="utf-8")
