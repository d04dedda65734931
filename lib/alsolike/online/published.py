"""Finds the artifacts behind what is published in a folder, and opens them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from alsolike.carousels.carts import CartRules
from alsolike.dataset.log import Catalogue, Summary
from alsolike.errors import InputError, redacted
from alsolike.io.artifact_layout import (
    ERASURES,
    RECOMMENDATIONS,
    RELATED_TABLE,
    RUN,
    SNAPSHOTS,
    ArtifactKind,
    has_shards,
    is_same_run,
)
from alsolike.io.delta.notes import note_at
from alsolike.io.model_artifact import read_model, read_recommender
from alsolike.online.artifacts import StoredArtifact
from alsolike.online.carousels import Carousel, Carousels
from alsolike.online.files import OutputFiles
from alsolike.online.items import Items
from alsolike.online.users import UserModel

Version = tuple[str, ...]


def last_erasure(files: OutputFiles) -> str:
    return max(filter(RUN.fullmatch, files.names(f"_alsolike/{ERASURES}")), default="")


def version_of(files: OutputFiles) -> Version:
    """It changes whenever something else may be published, and costs a few listings."""
    saved = [artifact.name for artifact in StoredArtifact.all(files, "saved") if artifact.is_complete]
    return last_erasure(files), *(_last_commit(files, table) for table in SNAPSHOTS), *saved


def _last_commit(files: OutputFiles, table: str) -> str:
    return max(
        (name for name in files.names(f"{table}/_delta_log") if name[:20].isdigit() and name[20:] == ".json"),
        default="",
    )


def published_runs(files: OutputFiles) -> dict[str, str]:
    """By table, the run that wrote its current rows. If that commit has expired, the newest that was not undone."""
    runs = {}
    for table, kind in SNAPSHOTS.items():
        if _last_commit(files, table):
            run = note_at(files.commits(table)).get("run")
            runs[table] = run or next((each.run for each in _newest_first(files, kind) if not each.is_rolled_back), "")
    return runs


def _newest_first(files: OutputFiles, kind: ArtifactKind, run: str | None = None) -> Iterator[StoredArtifact]:
    artifacts = reversed(StoredArtifact.all(files, kind))
    return (each for each in artifacts if (run is None or is_same_run(each.run, run)) and each.is_complete)


@dataclass
class Opener:
    files: OutputFiles
    lazily: bool = False
    """Whether a file of histories or carousels is checked only when it is first needed."""
    has_exclusions: bool = True
    """False if it is known that the run had no `rules.exclude`."""
    _logs: dict[str, tuple[Catalogue, Summary]] = field(default_factory=dict)

    def layers(self, run: str) -> list[UserModel]:
        """The models of the runs that the table has rows from. See `jobs.publishing.snapshots`."""
        snapshot = next(_newest_first(self.files, SNAPSHOTS[RECOMMENDATIONS], run), None)
        return [self._users(each) for each in (snapshot.manifest()["layers"] if snapshot else [run])]

    def _users(self, run: str) -> UserModel:
        if snapshot := next(_newest_first(self.files, SNAPSHOTS[RECOMMENDATIONS], run), None):
            log, model, rules = snapshot.used("logs"), snapshot.used("models"), snapshot.read_value("rules")
        else:  # as in format 1, whose lists can be made again only if nothing but the log and the model went into them
            snapshot = self._needed(RECOMMENDATIONS, next(_newest_first(self.files, "lists", run), None))
            log, model = (self._made_for(snapshot, kind) for kind in ("logs", "models"))
            rules = self._needed(RECOMMENDATIONS, None if self.has_exclusions else snapshot).read_value("popular")[1]
        (catalogue, summary), manifest = self._index(log), snapshot.manifest()
        return UserModel(
            read_recommender(model).on(catalogue.ids),
            rules,
            summary,
            Items(catalogue, manifest["id_types"]["item"]),
            manifest["k"],
            manifest.get("timezone", "UTC"),
            self._shards(log, "blocks"),
            self._profiles(snapshot),
            *(snapshot.read_value(name) if snapshot.has_value(name) else None for name in ("explainer", "refreshed")),
        )

    def carousels(self, run: str) -> Carousels:
        if snapshot := next(_newest_first(self.files, SNAPSHOTS[RELATED_TABLE], run), None):
            lists, rules = snapshot.used("carousels"), snapshot.read_value("rules")
            (catalogue, summary), id_type = self._index(snapshot), snapshot.manifest()["id_types"]["item"]
        else:
            lists, rules = self._needed(RELATED_TABLE, next(_newest_first(self.files, "carousels", run), None)), {}
            catalogue, summary, id_type = self._items_of_format_1(lists)
        by_name = {
            each["name"]: Carousel(
                self._shards(lists, f"lists-{number}"), each["k"], rules.get(each["name"], CartRules())
            )
            for number, each in enumerate(lists.manifest()["carousels"])
        }
        return Carousels(by_name, Items(catalogue, id_type), summary)

    def _items_of_format_1(self, lists: StoredArtifact) -> tuple[Catalogue, Summary, str]:
        """Its carousels stored only their ids. The attributes are those of the newest log."""
        log = self._needed(RELATED_TABLE, next(_newest_first(self.files, "logs"), None) or self._newest_index())
        (newest, summary), ids = self._index(log), lists.read_value("items")
        rows = newest.ids.find(ids)
        attributes = None if newest.attributes is None else newest.attributes.take(pa.array(rows, mask=rows < 0))
        summary = replace(summary, as_of=lists.as_of, item_events=np.append(summary.item_events, 0)[rows])
        return Catalogue(ids, None, attributes, newest.known_roles), summary, log.manifest()["id_types"]["item"]

    def _newest_index(self) -> StoredArtifact | None:
        """After an erasure no prepared log is left, and a snapshot has the catalogue."""
        snapshots = _newest_first(self.files, SNAPSHOTS[RECOMMENDATIONS])
        return next((snapshot for snapshot in snapshots if snapshot.has_value("index")), None)

    def saved(self) -> UserModel:
        if not (artifact := next(_newest_first(self.files, "saved"), None)):
            raise InputError(
                f"Nothing is published at {redacted(self.files.root)}. Run `alsolike run` first, and name its `output` "
                "or the folder that `Fitted.save` was given."
            )
        return replace(
            self._alone(artifact), histories=self._shards(artifact, "blocks"), profiles=self._profiles(artifact)
        )

    def stored_model(self, name: str) -> StoredArtifact:
        if not (artifact := StoredArtifact(self.files, "models", name)).is_complete:
            raise InputError(f"The model {artifact.folder} is gone. It may be older than `keep.models`.")
        return artifact

    def with_model(self, artifact: StoredArtifact, layers: list[UserModel]) -> list[UserModel]:
        """A stored model on the published histories and rules or, if none are, on those that it was trained with."""
        if layers:
            recommender = read_recommender(artifact)
            return [replace(layer, recommender=recommender.on(layer.items.catalogue.ids)) for layer in layers]
        model = self._alone(artifact)
        for log in _newest_first(self.files, "logs"):
            if log.as_of == artifact.as_of and log.run <= artifact.run:
                items = Items(self._index(log)[0], artifact.manifest()["id_types"]["item"])
                return [replace(model, items=items, histories=self._shards(log, "blocks"))]
        return [model]

    def _alone(self, artifact: StoredArtifact) -> UserModel:
        model = read_model(artifact)
        items = Items(model.catalogue, model.id_types["item"])
        return UserModel(model.recommender, model.rules, model.summary, items, model.k)

    def _made_for(self, lists: StoredArtifact, kind: ArtifactKind) -> StoredArtifact:
        fitting = (each for each in _newest_first(self.files, kind) if each.as_of == lists.as_of)
        return self._needed(RECOMMENDATIONS, next((each for each in fitting if each.started <= lists.started), None))

    def _needed(self, table: str, artifact: StoredArtifact | None) -> StoredArtifact:
        if artifact is None:
            job = "recommend" if table == RECOMMENDATIONS else "related"
            raise InputError(
                f"Not all that {redacted(self.files.root)}/{table} was made from is stored: an earlier alsolike wrote "
                f"it, or it is older than `keep` allows. Run `alsolike run` or `alsolike {job}` once."
            )
        return artifact

    def _index(self, log: StoredArtifact) -> tuple[Catalogue, Summary]:
        if log.folder not in self._logs:
            self._logs[log.folder] = log.read_value("index")
        return self._logs[log.folder]

    def _profiles(self, artifact: StoredArtifact) -> Any:
        return self._shards(artifact, "profiles") if has_shards(artifact.manifest(), "profiles") else None

    def _shards(self, artifact: StoredArtifact, name: str) -> Any:
        shards = artifact.read_shards(name)
        if not self.lazily:
            shards.check()
        return shards
