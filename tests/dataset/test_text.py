"""Text vectors and the models that use them, with a stand-in for the pretrained model."""

import zlib
from dataclasses import dataclass, field, replace

import numpy as np
import pytest

from alsolike.dataset import text_embedding, text_encoder
from alsolike.dataset.column_roles import RoleSettings
from alsolike.dataset.limits import Limits
from alsolike.dataset.merging import merged
from alsolike.dataset.text_embedding import EmbedSettings, texts_of, with_pending_text, with_text_vectors
from alsolike.dataset.text_encoder import TextEncoder
from alsolike.dataset.text_vectors import TextVectors, quantised
from alsolike.errors import InputError
from alsolike.ranking import auto
from alsolike.ranking.first_stage import FeatureSchema
from as_on_spark import as_on_spark, stored
from helpers import events_table, fit, goal_of, lists_of, log_of, recommend, tasteful_log

MEANINGS = {"puppy": "dog", "hound": "dog", "lather": "soap"}
CATALOGUE = {
    "item_id": ["puppy", "dog", "hound", "soap", "lather", "twin", "blank"],
    "title": ["Puppy dish", "Dog bowl", "Hound lead", "Soap dish", "Lather brush", "Soap dish", None],
}
EVENTS = [("a", "puppy", 0), ("b", "soap", 0), ("c", "dog", 0), ("c", "unlisted", 99), ("d", "blank", 99)]


@dataclass
class Encoder:
    """A text is mostly its first word, and synonyms are equal."""

    identity: str = "stand-in"
    batches: list = field(default_factory=list)

    def encode(self, texts):
        def vector(word):
            return np.random.default_rng(zlib.crc32(MEANINGS.get(word, word).encode())).normal(size=64)

        self.batches.append(texts)
        words = [text.lower().split() for text in texts]
        return np.array([5 + 3 * vector(first) + sum(map(vector, rest)) for first, *rest in words], np.float32)


def embedded(log, encoder=None, earlier=None, limits=None, **settings):
    log = with_pending_text(log, EmbedSettings(model="any", **settings))
    return with_text_vectors(log, encoder or Encoder(), limits or Limits(), earlier)


def shop(events=EVENTS, catalogue=CATALOGUE, **options):
    return log_of(events_table(events), catalogue=catalogue, **options)


def by_item(log):
    return dict(zip(log.catalogue.ids.text.to_pylist(), log.catalogue.text.vectors.tolist(), strict=True))


def own(lists, user, source):
    return [item for item, _, origin in lists[user] if origin == source]


def vectors_of(rows):
    return TextVectors("any", np.zeros(len(rows), np.uint64), quantised(np.asarray(rows, np.float32)))


def test_a_text_joins_the_title_the_named_categories_and_the_tags():
    catalogue = {"item_id": list("abc"), "title": ["Alien", None, " "], "kind": ["Film", "Film", None]}
    catalogue |= {"group": [7, 7, 8], "genres": ["Horror|Sci-Fi", "War|Drama", None], "price": [1.5, 2.5, 3.5]}
    log = shop([(1, "a", 0)], catalogue).with_roles(RoleSettings(categories=["kind", "group"]))
    columns = with_pending_text(log, EmbedSettings.model_validate("any")).catalogue.text.columns
    texts = dict(zip(log.catalogue.ids.text.to_pylist(), texts_of(log.catalogue, columns).to_pylist(), strict=True))
    assert texts == {"a": "Alien. Film. Horror, Sci-Fi", "b": "Film. War, Drama", "c": None}


def test_each_distinct_text_is_embedded_once_in_bounded_tasks_whatever_the_order(monkeypatch):
    monkeypatch.setattr(text_embedding, "_TEXTS_PER_TASK", 2)
    monkeypatch.setattr(text_embedding, "_TEXTS_PER_JOB", 4)
    log = embedded(shop(), first := Encoder())
    backwards = shop(EVENTS[::-1], {name: values[::-1] for name, values in CATALOGUE.items()}, events_per_block=2)
    assert by_item(embedded(backwards, second := Encoder())) == by_item(embedded(as_on_spark(shop()))) == by_item(log)
    assert first.batches == second.batches
    assert [len(batch) for batch in first.batches[1:]] == [2, 2, 1]
    assert {item for item, vector in by_item(log).items() if not any(vector)} == {"blank", "unlisted"}


def test_only_changed_texts_are_embedded_again_unless_the_model_has_changed():
    earlier = stored(embedded(shop()).catalogue.text)
    changed = {"item_id": [*CATALOGUE["item_id"], "new"], "title": ["Cat dish", *CATALOGUE["title"][1:], "Dog bowl"]}
    log = embedded(shop(catalogue=changed), encoder := Encoder(), earlier)
    assert encoder.batches == [["Cat dish"]]
    assert by_item(log) == by_item(embedded(shop(catalogue=changed)))
    embedded(shop(), other := Encoder("another"), earlier)
    assert len(other.batches[-1]) == 5


@pytest.mark.parametrize(
    ("catalogue", "settings", "message"),
    [
        (CATALOGUE, {"columns": "titel"}, "Did you mean 'title'"),
        ({"item_id": ["dog"], "price": [1.5]}, {}, "Set `items.embed.columns`"),
        ({"item_id": ["dog"], "note": [" "]}, {"columns": "note"}, "No item has any text in note"),
        (CATALOGUE, {"limits": Limits(model_size=1000)}, "The text vectors of 8 items would take"),
    ],
)
def test_refusals_come_before_any_item_is_embedded(catalogue, settings, message):
    with pytest.raises(InputError, match=message):
        embedded(shop(catalogue=catalogue), encoder := Encoder(), **settings)
    assert encoder.batches in ([], [["word"]])


def test_a_folder_is_known_by_its_content(tmp_path, monkeypatch):
    monkeypatch.setattr(text_encoder, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"alsolike\[text\]"):
        TextEncoder.find(str(tmp_path))
    monkeypatch.setattr(text_encoder, "find_spec", lambda _: True)
    with pytest.raises(InputError, match="There is no folder"):
        TextEncoder.find(str(folder := tmp_path / "model"))
    (folder / "pooling").mkdir(parents=True)
    with pytest.raises(InputError, match="holds no model"):
        TextEncoder.find(str(folder))
    (folder / "modules.json").write_text("[]")
    (folder / "pooling/weights").write_text("1")
    first = TextEncoder.find(str(folder)).identity
    (folder / ".state").write_text("1")
    folder = folder.rename(tmp_path / "moved")
    assert TextEncoder.find(str(folder)).identity == first
    (folder / "pooling/weights").write_text("2")
    assert TextEncoder.find(str(folder)).identity != first


def test_reduced_vectors_are_a_half_whitened_pca_of_the_centred_unit_vectors():
    rows = np.random.default_rng(0).normal(size=(3000, 200)) * np.linspace(2, 0.1, 200) + 1
    reduced = vectors_of([np.zeros(200), *rows]).reduced()
    assert (reduced.shape, reduced.dtype, reduced[0].any()) == ((3001, 128), np.float32, False)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    left, sizes, _ = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    expected = (left * np.sqrt(sizes))[:200, :128]
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(reduced[1:201] @ reduced[1:201].T, expected @ expected.T, atol=0.02)


@pytest.mark.parametrize("rows", [[[1, 2]], [[1, 2], [1, 2]], [[1, 2], [1, 2.1]], [[0, 0], [3, 1]], [[0, 0]]])
def test_a_tiny_catalogue_keeps_its_vectors(rows):
    reduced, has_text = vectors_of(rows).reduced(), np.any(rows, axis=1)
    np.testing.assert_allclose(reduced @ reduced.T, np.outer(has_text, has_text), atol=0.06)


def test_vectors_stay_with_their_items_when_logs_are_merged():
    old, new = embedded(shop()), log_of(events_table([("e", f"new {n}", 100) for n in range(9)]))
    assert by_item(merged(new, old, 1000)) == by_item(old) | {f"new {n}": [0] * 64 for n in range(9)}


def test_similar_text_goes_by_meaning_and_new_items_keeps_to_new_ones():
    log = embedded(shop())
    lists = recommend(as_on_spark(log), "similar_text", 2)
    assert set(own(lists, "a", "similar_text")) == {"dog", "hound"}
    assert own(lists, "b", "similar_text") == ["twin", "lather"]
    assert own(lists, "d", "similar_text") == []
    grown = shop([*EVENTS, *(("e", f"new {n}", 99) for n in range(9))])
    found = own(lists_of(stored(fit(log, "new_items")), grown, 6), "a", "new_items")
    assert (found[0], set(found)) == ("hound", {"hound", "twin", "lather"})
    assert own(recommend(log, {"type": "new_items", "attributes": "title"}, 6), "a", "new_items") == ["twin"]
    with pytest.raises(InputError, match=r"needs `items\.embed`"):
        fit(shop(), "similar_text")


def test_auto_tries_the_vectors_unless_their_column_leaks():
    log = embedded(tasteful_log(), columns="category")
    goal = goal_of(log)
    for left_out, is_tried in [([], True), (["title"], True), (["Category"], False)]:
        assert ("similar_text" in auto._candidate_models(log, FeatureSchema.of(log, goal, left_out))) == is_tried
    two_stage = {"type": "two_stage", "candidates": ["similar_text"]}
    assert all(int(item) % 2 == 0 for item in own(recommend(log, two_stage, 3), "0", "two_stage")[:1] or ["1"])
    lists = recommend(log, "similar_text", 3, replace(goal, leaks=["category"]))
    assert {source for rows in lists.values() for _, _, source in rows} == {"popular"}
