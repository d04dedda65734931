"""What `auto` chose: said, saved as a plain config, and used again on later nights so that lists do not lurch."""

import hashlib
import io
import json
import logging
import re
from contextlib import suppress
from typing import Any

from ruamel.yaml import YAML

from alsolike import clock
from alsolike.data.goal import Goal, GoalSettings
from alsolike.data.log import Log
from alsolike.errors import InputError
from alsolike.pipeline.job import Job
from alsolike.ranking.auto import Auto
from alsolike.ranking.recipe import Recipe
from alsolike.ranking.reranking import Findings, Reranking
from alsolike.scoring.recommender import Recommender
from alsolike.store.files import Files

logger = logging.getLogger(__name__)

_HEADER = "# Written by alsolike: what `auto` chose. Put it in your config to keep it for good.\n"
_SHOWN_FEATURES = 30


def recipe_for(job: Job, log: Log, goal: Goal) -> Recipe:
    """The config's own, unless `auto` has chosen for it lately. A choice from after `as_of` has seen too much."""
    config, lifetime = job.config, clock.micros(job.config.keep.choice)
    steps = job.current_steps("choices") if isinstance(config.model, Auto) else []
    for step in sorted(steps, key=lambda step: step.as_of)[::-1]:
        if 0 <= log.summary.as_of - step.as_of < lifetime and step.manifest()["config"] == _fingerprint(job):
            recipe = Recipe(model=step.manifest()["model"], fallback=config.fallback)
            with suppress(InputError):  # a column that it uses has gone, or a source has outgrown its limit
                recipe.check(log, goal)
                logger.info("Using what auto chose as of %s", clock.show(step.as_of))
                return recipe
    return config


def record(job: Job, recipe: Recipe, recommender: Recommender, as_of: int) -> None:
    scorer = recommender.sources[recommender.name]
    if not isinstance(scorer, Reranking):
        return
    _announce(job, scorer, isinstance(recipe.model, Auto))
    if isinstance(recipe.model, Auto):
        _save_as_config(job, scorer.settings)
        if scorer.findings.recall:  # a fixed blend is no choice, and tomorrow's log may be long enough for one
            job.workspace.begin("choices", job.run, as_of).complete(
                {"config": _fingerprint(job), "model": scorer.settings}
            )
            job.clean_up("choices", job.config.keep.choice)


def findings_of(recommender: Recommender) -> Findings:
    scorer = recommender.sources[recommender.name]
    return scorer.findings if isinstance(scorer, Reranking) else Findings()


def _announce(job: Job, scorer: Reranking, is_new_choice: bool) -> None:
    findings, trees = scorer.findings, sum(ranker.count for ranker in scorer.second.rankers)
    combiner = f"a blend and {trees} trees" if trees else "a blend"
    logger.info("Candidates come from %s, and are ordered by %s", ", ".join(scorer.first.sources), combiner)
    for name, title, values in [
        ("recall", "Recall of the candidates", findings.recall),
        ("held_out_ndcg", "NDCG@10 of other users in later windows", findings.quality),
    ]:
        if values:
            logger.info("  %s: %s", title, ", ".join(f"{source} {value:.3f}" for source, value in values.items()))
            job.tracker.metrics |= {f"{name}.{source}": value for source, value in values.items()}
    for part, (own, baseline, theirs, margin) in findings.leads.items():
        times = f"{own / theirs:.2f} times" if theirs else "above" if own else "no better than"
        figures = f"{own:.3f} against {theirs:.3f}, give or take {margin:.3f}"
        doubt = ", so luck could explain it" if abs(own - theirs) <= margin else ""
        logger.info("  On %s items that is %s the strongest baseline, %s: %s%s", part, times, baseline, figures, doubt)
        job.tracker.metrics |= {f"held_out_ndcg.{part}.model": own, f"held_out_ndcg.{part}.baseline": theirs}
    if findings.recall and not findings.quality and is_new_choice:
        logger.info("  The log has one window to learn from, so none is left to measure on")
    track_importance(job, findings)


def track_importance(job: Job, findings: Findings, prefix: str = "") -> None:
    if findings.importance:
        leading, everything = findings.leading(_SHOWN_FEATURES), findings.leading(len(findings.importance))
        job.tracker.metrics |= {f"{prefix}importance.{name}": share for name, share in leading.items()}
        job.tracker.texts[re.sub(r"[^\w.-]", "_", f"{prefix}importance.json")] = json.dumps(everything, indent=1)


def _save_as_config(job: Job, model: dict[str, Any]) -> None:
    files, text = Files(job.spark), io.StringIO()
    YAML().dump({"model": model}, text)
    job.tracker.texts["auto.yaml"] = _HEADER + text.getvalue()
    path = f"{files.absolute(job.config.output)}/auto.yaml"
    if files.exists(path) and not files.head(path, len(_HEADER)).startswith(_HEADER.encode()):
        logger.warning("%s is not alsolike's and stays, so the choice is only in MLflow", path)
    else:
        files.delete(path)
        files.write_text(path, _HEADER + text.getvalue())
        logger.info("  The choice is in %s", path)


def _fingerprint(job: Job) -> str:
    """Of all that the choice depends on, which `k` is not."""
    config = job.config
    goal = config.model_dump(mode="json", include={"model", *GoalSettings.model_fields}, exclude={"rules"})
    rules = config.rules.model_dump(mode="json", include={"active_within"}), config.rules.conditions
    return hashlib.sha256(json.dumps([config.described(), goal, rules], sort_keys=True).encode()).hexdigest()
