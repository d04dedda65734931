"""train: fit the model on the prepared log, and store it."""

import json
import logging

from alsolike import clock
from alsolike.data.floods import floods
from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.errors import InputError, redacted
from alsolike.models.als import Als
from alsolike.pipeline import choices, prepare
from alsolike.pipeline.job import Job
from alsolike.ranking.recipe import Recipe
from alsolike.scoring.recommender import Recommender
from alsolike.store.tracking import MODEL_CARD, MODEL_TAG, Unreachable
from alsolike.store.workspace import Step

logger = logging.getLogger(__name__)


def train(job: Job) -> None:
    prepared, goal = prepare.load(job)
    fit_and_store(job, prepared.log, goal)


def fit_and_store(job: Job, log: Log, goal: Goal) -> Recommender:
    config, step = job.config, job.workspace.begin("models", job.run, log.summary.as_of)
    announce_floods(job, log, goal)
    with job.stage("fit", f"Fitting {config.model.label}"):
        recipe = choices.recipe_for(job, log, goal)
        recommender = _warmed(job, recipe, log).fit(log, goal)
        choices.record(job, recipe, recommender, log.summary.as_of)
    with job.stage("store_model", "Storing the model"):
        step.write_value("recommender", recommender)
        step.complete({"models": config.described_models(), "events": log.summary.events})
        if config.mlflow.register_as:
            job.tracker.texts[MODEL_CARD] = redacted(json.dumps({"folder": step.folder, **step.manifest()}, indent=1))
        job.clean_up("models", config.keep.models)
    job.tracker.tags[MODEL_TAG] = step.folder
    return recommender


def announce_floods(job: Job, log: Log, goal: Goal) -> None:
    least, pairs, events = floods(log.summary)
    if pairs and goal.damp_floods:
        job.tracker.metrics["input.damped"] = events
        logger.info(
            "Damped %s events: %d times an account had %d or more on one item. Fitting ignores those.",
            f"{events:,}",
            pairs,
            least,
        )


def load(job: Job, as_of: int) -> Recommender:
    return read(job, stored_for(job, as_of))


def read(job: Job, step: Step) -> Recommender:
    name = step.manifest()["models"][0]["type"]
    with job.stage("load_model", f"Loading the {name} model as of {clock.show(step.as_of)}"):
        job.tracker.tags[MODEL_TAG] = step.folder
        return step.read_value("recommender")


def stored_for(job: Job, as_of: int) -> Step:
    """The model that `refresh.model` names, or else the newest. It has seen nothing at or after `as_of`."""
    if reference := job.config.refresh.model:
        if (step := _named(job, reference)).as_of > as_of:
            raise InputError(
                f"{reference} is as of {clock.show(step.as_of)}, which is later than the log's {clock.show(as_of)}. "
                "Name an earlier model in `refresh.model`, or prepare a later log."
            )
        step.mark_chosen(reference)
        return step
    if not (newest := _newest(job, as_of)):
        raise InputError(
            f"There is no model under {job.config.output} from {clock.show(as_of)} or earlier. "
            "Run `alsolike train` first."
        )
    return newest


def _newest(job: Job, as_of: int) -> Step | None:
    steps = [step for step in job.current_steps("models") if step.as_of <= as_of]
    return max(steps, key=lambda step: (step.as_of, step.run), default=None)


def _named(job: Job, reference: str) -> Step:
    steps = {step.name: step for step in job.workspace.steps("models", rolled_back=True)}
    try:
        folder = job.tracker.model_of(reference)
    except Unreachable as error:
        if not (known := [(chosen, name) for name, step in steps.items() if (chosen := step.last_chosen(reference))]):
            raise InputError(
                f"MLflow cannot be asked which model {reference} is: {error}. Try again, or leave `refresh.model` out."
            ) from None
        logger.warning("MLflow cannot be asked, so %s is taken to be the model that it was last time", reference)
        return steps[max(known)[1]]
    if not (step := steps.get(folder.rpartition("/")[2])):
        raise InputError(
            f"The model of {reference} was at {folder}, and is not under {job.config.output}. It is another "
            "output's, or older than `keep.models`. Name another in `refresh.model`."
        )
    return step


def _warmed(job: Job, recipe: Recipe, log: Log) -> Recipe:
    """Each ALS that asks for it starts from the last model before `as_of`, so a rerun has the same start."""
    if not any(isinstance(model, Als) and model.warm_start for model in recipe.sequence):
        return recipe
    step = _newest(job, log.summary.as_of - 1)
    earlier = step.read_value("recommender").on(log.catalogue.ids).sources if step else {}
    model, *fallback = (
        model.starting_from(earlier.get(model.label)) if isinstance(model, Als) and model.warm_start else model
        for model in [recipe.model, *recipe.fallback]
    )
    return recipe.model_copy(update={"model": model, "fallback": fallback})
