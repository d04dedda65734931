"""Snapshots: all that a published table's rows were made from, which `alsolike.online` loads.

A snapshot belongs to the run that wrote the table, so it follows a rollback. It copies little: its manifest names
the artifacts that it `uses`, by their kind. Any other part lies in the snapshot, under its usual name.
After `refresh.users` a table has rows from several runs. `layers` names those runs, and a user belongs to the first
that has them. The last one listed everybody.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np

from alsolike import clock
from alsolike.api.fitted import Fitted
from alsolike.carousels.plan import CarouselPlan
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log
from alsolike.io.artifact_layout import SNAPSHOTS, DamagedArtifact, is_same_run
from alsolike.io.artifacts import Artifact, Workspace
from alsolike.io.delta.tables import Table
from alsolike.io.frames import IdTypes
from alsolike.io.sources.inputs import Prepared
from alsolike.jobs.job import Job

WriteSnapshot = Callable[[Artifact], dict[str, Any]]
"""Writes a snapshot's files, and returns its manifest."""


def of_lists(
    job: Job, prepared: Prepared, fitted: Fitted, types: IdTypes, model: Artifact | None, only: Ids | None = None
) -> WriteSnapshot:
    """`model` is the artifact that holds the recommender as it was used, if any. `only` is `refresh.users`."""

    def write(snapshot: Artifact) -> dict[str, Any]:
        log, uses = (fitted.log, _stored_log(job, prepared)) if only is None else (fitted.log.of_users(only), {})
        if not uses:
            snapshot.write_shards("blocks", log.blocks)
            _write_index(snapshot, log)
        if only is not None:  # those of them whom the log lacks have lost their rows
            snapshot.write_value("refreshed", only.hashes)
        if model in job.workspace.artifacts("models", rolled_back=True):
            uses["models"] = model.name
        else:
            snapshot.write_value("recommender", fitted.model.recommender)
        if fitted.profiles and only is None:
            snapshot.write_shards("profiles", fitted.profiles)
        snapshot.write_value("rules", fitted.model.rules)
        if job.config.explain:
            snapshot.write_value("explainer", fitted.explainer)
        return {"uses": uses, "id_types": types.names(), "k": job.config.k, "timezone": job.config.timezone}

    return write


def of_carousels(log: Log, plans: list[CarouselPlan], types: IdTypes, lists: Artifact) -> WriteSnapshot:
    """It copies the catalogue. Using the prepared log would keep users' histories for as long as the carousels."""

    def write(snapshot: Artifact) -> dict[str, Any]:
        _write_index(snapshot, log)
        snapshot.write_value("rules", {plan.name: plan.cart_rules(log) for plan in plans})
        return {"uses": {"carousels": lists.name}, "id_types": types.names()}

    return write


def _stored_log(job: Job, prepared: Prepared) -> dict[str, str]:
    run = job.run if prepared.run is None else prepared.run
    names = [log.name for log in job.workspace.artifacts("logs", rolled_back=True) if log.run == run]
    return {"logs": names[0]} if names else {}


def _write_index(snapshot: Artifact, log: Log) -> None:
    snapshot.write_value("index", (replace(log.catalogue, text=None), log.summary))


def store(job: Job, table: str, write: WriteSnapshot, as_of: int, later_stay: bool, others_stay: bool) -> None:
    """Call it before the table's commit. The last two say which of the published rows that commit keeps."""
    snapshots = job.workspace.artifacts(kind := SNAPSHOTS[table], rolled_back=True)
    before = layers_of(snapshots, published_run(job, job.workspace, table))
    later = [run for run in before[:-1] if later_stay and any(each.as_of > as_of for each in _of_run(snapshots, run))]
    layers = [*later, job.run, *(run for run in before if others_stay and run not in later)]
    manifest = write(snapshot := job.workspace.begin(kind, job.run, as_of))
    snapshot.complete(manifest | {"layers": _with_users(layers, [*snapshots, snapshot]), "replaces": before})


def _with_users(layers: list[str], snapshots: list[Artifact]) -> list[str]:
    """Without those whose users have all been refreshed since."""
    kept, taken = [], np.empty(0, np.uint64)
    for run in layers[:-1]:
        for snapshot in _of_run(snapshots, run)[-1:]:
            if not np.isin(users := snapshot.read_value("refreshed"), taken).all():
                kept.append(run)
                taken = np.union1d(taken, users)
    return [*kept, layers[-1]]


def published_run(job: Job, workspace: Workspace, table: str) -> str:
    """If the run's commit has expired, the newest snapshot is the best guess, as it is for `alsolike.online`."""
    if run := Table.under(job.spark, workspace.output, table).note().get("run"):
        return str(run)
    return max((snapshot.run for snapshot in workspace.artifacts(SNAPSHOTS[table])), default="")


def exists(job: Job, table: str, run: str) -> bool:
    return bool(_of_run(job.workspace.artifacts(SNAPSHOTS[table], rolled_back=True), run))


def layers_of(snapshots: list[Artifact], run: str) -> list[str]:
    for snapshot in _of_run(snapshots, run):
        with suppress(DamagedArtifact):
            return list(snapshot.manifest()["layers"])
    return [run] if run else []


def _of_run(snapshots: list[Artifact], run: str) -> list[Artifact]:
    return [snapshot for snapshot in snapshots if is_same_run(snapshot.run, run)]


def delete_replaced(job: Job, workspace: Workspace, table: str, after: timedelta) -> None:
    """Keeps the published snapshots, and those that were replaced within `after`. Call it under the output's lock."""
    kind, before = SNAPSHOTS[table], clock.now() - clock.micros(after)
    if not (old := [snapshot for snapshot in workspace.all_artifacts(kind) if snapshot.started < before]):
        return
    complete = workspace.artifacts(kind, rolled_back=True)
    needed = layers_of(complete, published_run(job, workspace, table))
    for snapshot in complete:
        with suppress(DamagedArtifact):
            needed += [] if snapshot in old else snapshot.manifest()["replaces"]
    for snapshot in old:
        if snapshot not in complete or not any(is_same_run(snapshot.run, run) for run in needed):
            snapshot.delete()
