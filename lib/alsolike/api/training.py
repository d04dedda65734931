"""Fitting the fallback chain, and logging its training statistics."""

import json
import logging
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from alsolike.dataset.bots import bot_pairs
from alsolike.dataset.log import Log
from alsolike.io.run_record import RunRecord
from alsolike.models.als import Als
from alsolike.ranking.auto import Auto
from alsolike.ranking.fallback_chain import ModelSettings, fit_models
from alsolike.ranking.fitted_model import FittedModel
from alsolike.ranking.reranking import Reranking, TrainingReport
from alsolike.scoring.scorer_chain import ScorerChain

if TYPE_CHECKING:
    from alsolike.api.dataset import Dataset


logger = logging.getLogger(__name__)

_SHOWN_FEATURES = 30


def train_models(data: "Dataset", chain: ModelSettings, previous: Callable[[], ScorerChain | None]) -> FittedModel:
    """`previous` loads the model that ALS with `warm_start` starts from. It is called only if needed."""
    _ = data.rules  # the model is stored with them, so refuse bad ones before the long fit
    log_bot_events(data)
    with data.record.stage("fit", f"Fitting {chain.model.label}"):
        recommender = fit_models(_with_warm_start(chain, data.log, previous), data.log, data.goal_with_rules)
        if isinstance(scorer := recommender.scorers[recommender.name], Reranking):
            _log_second_stage(data.record, scorer, isinstance(chain.model, Auto), data.log.summary.dated)
    return data.fitted_model(recommender, chain.described_models())


def log_bot_events(data: "Dataset") -> None:
    least, pairs, events = bot_pairs(data.log.summary)
    if pairs and data.goal.damp_floods:
        data.record.metrics["input.damped"] = events
        logger.info(
            "Damped %s events: %d times an account had %d or more on one item. Fitting ignores those.",
            f"{events:,}",
            pairs,
            least,
        )


def track_importance(record: RunRecord, findings: TrainingReport, prefix: str = "") -> None:
    if findings.importance:
        leading, everything = findings.top_features(_SHOWN_FEATURES), findings.top_features(len(findings.importance))
        record.metrics |= {f"{prefix}importance.{name}": share for name, share in leading.items()}
        record.texts[re.sub(r"[^\w.-]", "_", f"{prefix}importance.json")] = json.dumps(everything, indent=1)


def _with_warm_start(chain: ModelSettings, log: Log, previous: Callable[[], ScorerChain | None]) -> ModelSettings:
    if not any(isinstance(model, Als) and model.warm_start for model in chain.sequence):
        return chain
    scorers = found.on(log.catalogue.ids).scorers if (found := previous()) else {}
    model, *fallback = (
        model.starting_from(scorers.get(model.label)) if isinstance(model, Als) and model.warm_start else model
        for model in [chain.model, *chain.fallback]
    )
    return chain.model_copy(update={"model": model, "fallback": fallback})


def _log_second_stage(record: RunRecord, scorer: Reranking, is_new_choice: bool, dated: bool) -> None:
    findings, trees = scorer.findings, sum(ranker.count for ranker in scorer.second.rankers)
    combiner = f"a blend and {trees} trees" if trees else "a blend"
    logger.info("Candidates come from %s, and are ordered by %s", ", ".join(scorer.first.scorers), combiner)
    labels = "in later windows" if dated else "and events drawn at random, which are easier to predict than later ones"
    for name, title, values in [
        ("recall", "Recall of the candidates", findings.recall),
        ("held_out_ndcg", f"NDCG@10 on held-out users {labels}", findings.ndcg),
    ]:
        if values:
            logger.info("  %s: %s", title, ", ".join(f"{source} {value:.3f}" for source, value in values.items()))
            record.metrics |= {f"{name}.{source}": value for source, value in values.items()}
    for part, (own, baseline, theirs, margin) in findings.leads.items():
        times = f"{own / theirs:.2f} times" if theirs else "above" if own else "no better than"
        figures = f"{own:.3f} against {theirs:.3f}, give or take {margin:.3f}"
        caveat = ", so luck could explain it" if abs(own - theirs) <= margin else ""
        logger.info("  On %s items that is %s the strongest baseline, %s: %s%s", part, times, baseline, figures, caveat)
        record.metrics |= {f"held_out_ndcg.{part}.model": own, f"held_out_ndcg.{part}.baseline": theirs}
    if findings.recall and not findings.ndcg and is_new_choice:
        logger.info("  The log has one window to learn from, so none is left to measure on")
    track_importance(record, findings)
