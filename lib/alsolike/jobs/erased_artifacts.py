"""Rewrites each kind of artifact without the users whom `erase` names."""

import logging
import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from alsolike.dataset.attribute_encoding import labels
from alsolike.dataset.block import Block
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Catalogue
from alsolike.dataset.names import folded
from alsolike.engine.shards import Shards
from alsolike.errors import input_error_in
from alsolike.io.artifact_layout import ArtifactKind, DamagedArtifact, has_shards, new_run_id
from alsolike.io.artifacts import Artifact, Workspace
from alsolike.io.model_artifact import read_model, read_recommender, replace_recommender, write_model
from alsolike.ranking.fitted_model import RefreshSettings
from alsolike.ranking.user_vectors import known_users, without_user_vectors
from alsolike.scoring.user_lists import UserLists

logger = logging.getLogger(__name__)

_PEOPLE = re.compile(
    r".*(seller|vendor|owner|author|creator|artist|uploader|user|host|merchant|edby)(id|key|no|number)?"
)


def rewrite_all(workspace: Workspace, kind: ArtifactKind, users: Ids) -> None:
    for artifact in workspace.artifacts(kind, rolled_back=True):
        _rewrite_or_delete(artifact, REWRITTEN[kind], workspace, users)


def _rewrite_or_delete(
    artifact: Artifact, rewrite: Callable[[Artifact, Workspace, Ids], None], workspace: Workspace, users: Ids
) -> None:
    """A damaged artifact is deleted: it is of no use, and may hold the users."""
    is_ours = False
    try:
        is_ours = bool(artifact.manifest())
        rewrite(artifact, workspace, users)
    except Exception as error:
        if not isinstance(error, DamagedArtifact) and not (is_ours and input_error_in(error)):
            raise
        logger.warning("Deleting %s, which is damaged", artifact.folder)
        artifact.delete()


def _from_model(artifact: Artifact, _: Workspace, users: Ids) -> None:
    recommender = read_recommender(artifact)
    if known_users(recommender.scorers):
        replace_recommender(artifact, without_user_vectors(recommender, users))


def _from_lists(artifact: Artifact, workspace: Workspace, users: Ids) -> None:
    """If the stored lists have any of the users, replaces them by a filtered copy with the same start time."""

    def others(lists: UserLists) -> list[UserLists]:
        rows = np.flatnonzero(users.find(lists.users) < 0)
        arrays = {name: getattr(lists, name) for name in ("users", "items", "scores", "sources", "because", "reason")}
        kept = {name: array[rows] for name, array in arrays.items() if array is not None}
        return [replace(lists, **kept)] if len(rows) else []

    stored = artifact.read_shards("lists")
    if any(stored.map(lambda lists: bool((users.find(lists.users) >= 0).any())).collect()):
        copy = workspace.begin("lists", new_run_id(artifact.started), artifact.as_of)
        copy.write_shards("lists", stored.flat_map(others))
        copy.write_value("popular", artifact.read_value("popular"))
        copy.complete_as(artifact)
        artifact.delete()


def _from_saved(artifact: Artifact, workspace: Workspace, users: Ids) -> None:
    """Replaces a model from `Fitted.save` by a copy without the users. Its aggregate counts stay."""
    summary = (model := read_model(artifact)).summary
    blocks = _blocks_without(users, artifact.read_shards("blocks"))
    sizes = dict(blocks.map(lambda block: (block.number, len(block))).collect())
    left = replace(summary, block_users=[sizes.get(number, 0) for number in range(len(summary.block_users))])
    copy = workspace.begin("saved", new_run_id(artifact.started), artifact.as_of)
    copy.write_shards("blocks", blocks)
    _copy_profiles(artifact, copy, users)
    origin, recommender = _origin_without(users, model.origin), without_user_vectors(model.recommender, users)
    catalogue = catalogue_without(users, model.catalogue)
    write_model(copy, replace(model, recommender=recommender, catalogue=catalogue, summary=left, origin=origin))
    copy.complete_as(artifact)
    artifact.delete()


def _from_snapshot(artifact: Artifact, workspace: Workspace, users: Ids) -> None:
    """Replaces it by a copy with a log of its own, as the prepared logs are about to be deleted."""
    uses, kind = dict(artifact.manifest()["uses"]), artifact.kind
    log = workspace.named("logs", uses.pop("logs")) if "logs" in uses else artifact
    copy = workspace.begin(kind, new_run_id(artifact.started), artifact.as_of)
    catalogue, summary = log.read_value("index")
    copy.write_value("index", (catalogue_without(users, replace(catalogue, text=None)), summary))
    if kind == "list_snapshots":
        copy.write_shards("blocks", _blocks_without(users, log.read_shards("blocks")))
    _copy_profiles(artifact, copy, users)
    for name in filter(artifact.has_value, ("rules", "explainer")):
        copy.write_value(name, artifact.read_value(name))
    if artifact.has_value("refreshed"):
        copy.write_value("refreshed", np.setdiff1d(artifact.read_value("refreshed"), users.hashes))
    if artifact.has_value("recommender"):
        copy.write_value("recommender", without_user_vectors(read_recommender(artifact), users))
    copy.complete_as(artifact, uses=uses)
    artifact.delete()


def _copy_profiles(artifact: Artifact, copy: Artifact, users: Ids) -> None:
    if has_shards(artifact.manifest(), "profiles"):
        copy.write_shards("profiles", _blocks_without(users, artifact.read_shards("profiles")))


def _blocks_without(users: Ids, blocks: Shards[Block]) -> Shards[Block]:
    def others(block: Block) -> list[Block]:
        rows = np.flatnonzero(users.find(block.users) < 0)
        return [block.take(rows)] if len(rows) else []

    return blocks.flat_map(others)


def catalogue_without(users: Ids, catalogue: Catalogue) -> Catalogue:
    """A user may be an item's seller. A number that equals an id is taken for one only in a column named so."""
    if (attributes := catalogue.attributes) is None:
        return catalogue
    words = users.text.filter(pc.invert(pc.utf8_is_numeric(users.text)))
    for number, name in enumerate(catalogue.names):
        column = attributes[name].combine_chunks()
        ids = users.text if _PEOPLE.fullmatch(folded(name)) else words
        named = pc.is_in(labels(column), ids).to_numpy(zero_copy_only=False)
        # Taken, because a mask alone would leave the text in the column's bytes.
        attributes = attributes.set_column(number, name, column.take(pa.array(np.arange(len(column)), mask=named)))
    return replace(catalogue, attributes=attributes)


def _origin_without(users: Ids, origin: RefreshSettings) -> RefreshSettings:
    if origin.users is None:
        return origin
    return replace(origin, users=origin.users[np.flatnonzero(users.find(origin.users) < 0)])


REWRITTEN: dict[ArtifactKind, Callable[[Artifact, Workspace, Ids], None]] = {
    "models": _from_model,
    "lists": _from_lists,
    "saved": _from_saved,
    "list_snapshots": _from_snapshot,
    "carousel_snapshots": _from_snapshot,
}
