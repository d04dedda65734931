"""What `auto` chose: saved as a plain config, and reused on later nights to keep lists stable."""

import hashlib
import io
import json
import logging
from contextlib import suppress
from typing import Any

from ruamel.yaml import YAML

from alsolike import clock
from alsolike.dataset.log import Log
from alsolike.errors import InputError
from alsolike.io.files import Files
from alsolike.jobs.job import Job
from alsolike.ranking.auto import Auto
from alsolike.ranking.fallback_chain import ModelSettings, check_models
from alsolike.ranking.reranking import Reranking
from alsolike.scoring.goal import Goal, GoalSettings
from alsolike.scoring.scorer_chain import ScorerChain

logger = logging.getLogger(__name__)

_HEADER = "# Written by alsolike: what `auto` chose. Put it in your config to keep it for good.\n"


def model_settings_for(job: Job, log: Log, goal: Goal) -> ModelSettings:
    """A recent choice of `auto` for this config, or else the config. A choice from after `as_of` would leak."""
    config, lifetime = job.config, clock.micros(job.config.keep.choice)
    artifacts = job.current_artifacts("choices") if isinstance(config.model, Auto) else []
    for artifact in sorted(artifacts, key=lambda artifact: artifact.as_of)[::-1]:
        if 0 <= log.summary.as_of - artifact.as_of < lifetime and artifact.manifest()["config"] == _fingerprint(job):
            chain = ModelSettings(model=artifact.manifest()["model"], fallback=config.fallback)
            with suppress(InputError):  # a column that it uses has gone, or a candidate model has outgrown its limit
                check_models(chain, log, goal)
                logger.info("Using what auto chose as of %s", clock.show(artifact.as_of))
                return chain
    return config


def save_choice(job: Job, chain: ModelSettings, recommender: ScorerChain, as_of: int) -> None:
    scorer = recommender.scorers[recommender.name]
    if isinstance(scorer, Reranking) and isinstance(chain.model, Auto):
        _save_as_config(job, scorer.settings)
        if scorer.findings.recall:  # else the log was too short to choose, and tomorrow's may be long enough
            artifact = job.workspace.begin("choices", job.run, as_of)
            artifact.complete({"config": _fingerprint(job), "model": scorer.settings})
            job.clean_up("choices", job.config.keep.choice)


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
    """A hash of the settings that the choice depends on. `k` is not one of them."""
    config = job.config
    goal = config.model_dump(mode="json", include={"model", *GoalSettings.model_fields}, exclude={"rules"})
    rules = config.rules.model_dump(mode="json", include={"active_within"}), config.rules.conditions
    return hashlib.sha256(json.dumps([config.described(), goal, rules], sort_keys=True).encode()).hexdigest()
