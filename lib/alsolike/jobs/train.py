"""train: fit the model on the prepared log, and store it."""

import json
import logging
from dataclasses import replace

from pyspark.sql.types import IntegralType

from alsolike import clock
from alsolike.api.dataset import Dataset
from alsolike.api.training import train_models
from alsolike.errors import InputError, redacted
from alsolike.io.artifacts import Artifact
from alsolike.io.mlflow_model import MlflowModel
from alsolike.io.model_artifact import read_recommender, write_model
from alsolike.io.tracking import MODEL_CARD, MODEL_TAG, MlflowUnreachable
from alsolike.jobs import choices, prepare
from alsolike.jobs.job import Job
from alsolike.ranking.fitted_model import FittedModel
from alsolike.scoring.scorer_chain import ScorerChain

logger = logging.getLogger(__name__)


def train(job: Job) -> None:
    fit_and_store(job, prepare.load(job))


def fit_and_store(job: Job, data: Dataset) -> tuple[FittedModel, Artifact]:
    config, as_of = job.config, data.log.summary.as_of
    artifact = job.workspace.begin("models", job.run, as_of)
    chain = choices.model_settings_for(job, data.log, data.goal_with_rules)

    def earlier() -> ScorerChain | None:
        """The newest model from before `as_of`, so that a rerun has the same warm start."""
        return read_recommender(last) if (last := _newest_model(job, as_of - 1)) else None

    model = replace(train_models(data, chain, earlier), models=config.described_models())
    choices.save_choice(job, chain, model.recommender, as_of)
    with job.tracker.stage("store_model", "Storing the model"):
        # No list needs the attributes or texts, and one such as a seller may name a user whom `erase` must remove.
        catalogue = replace(model.catalogue, attributes=None, text=None)
        artifact.complete(write_model(artifact, replace(model, catalogue=catalogue)))
        if config.mlflow.register_as:
            card = {"folder": artifact.folder, **artifact.manifest()}
            job.tracker.texts[MODEL_CARD] = redacted(json.dumps(card, indent=1))
            is_numeric = isinstance(data.prepared.id_types.item, IntegralType)
            item_type = config.id_types.item or ("long" if is_numeric else "string")
            job.tracker.model = MlflowModel(job.workspace.output, artifact.name, item_type)
        job.clean_up("models", config.keep.models)
    job.tracker.tags[MODEL_TAG] = artifact.folder
    return model, artifact


def read(job: Job, artifact: Artifact) -> ScorerChain:
    name = artifact.manifest()["models"][0]["type"]
    with job.tracker.stage("load_model", f"Loading the {name} model as of {clock.show(artifact.as_of)}"):
        job.tracker.tags[MODEL_TAG] = artifact.folder
        return read_recommender(artifact)


def find_model(job: Job, as_of: int) -> Artifact:
    """The model that `refresh.model` names, or else the newest. It has seen nothing at or after `as_of`."""
    if reference := job.config.refresh.model:
        if (artifact := _model_by_reference(job, reference)).as_of > as_of:
            raise InputError(
                f"{reference} is as of {clock.show(artifact.as_of)}, which is later than the log's "
                f"{clock.show(as_of)}. Name an earlier model in `refresh.model`, or prepare a later log."
            )
        artifact.mark_chosen(reference)
        return artifact
    if not (newest := _newest_model(job, as_of)):
        raise InputError(
            f"There is no model under {job.config.output} from {clock.show(as_of)} or earlier. "
            "Run `alsolike train` first."
        )
    return newest


def _newest_model(job: Job, as_of: int) -> Artifact | None:
    artifacts = [artifact for artifact in job.current_artifacts("models") if artifact.as_of <= as_of]
    return max(artifacts, key=lambda artifact: (artifact.as_of, artifact.run), default=None)


def _model_by_reference(job: Job, reference: str) -> Artifact:
    artifacts = {artifact.name: artifact for artifact in job.workspace.artifacts("models", rolled_back=True)}
    try:
        folder = job.tracker.model_of(reference)
    except MlflowUnreachable as error:
        known = [(chosen, name) for name, each in artifacts.items() if (chosen := each.last_chosen(reference))]
        if not known:
            raise InputError(
                f"MLflow cannot be asked which model {reference} is: {error}. Try again, or leave `refresh.model` out."
            ) from None
        logger.warning("MLflow cannot be asked, so %s is taken to be the model that it was last time", reference)
        return artifacts[max(known)[1]]
    if not (artifact := artifacts.get(folder.rpartition("/")[2])):
        raise InputError(
            f"The model of {reference} was at {folder}, and is not under {job.config.output}. It is another "
            "output's, or older than `keep.models`. Name another in `refresh.model`."
        )
    return artifact
