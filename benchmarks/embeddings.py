"""Embeddings beside their peers, on one core: embeddings.py FOLDER [CASE ...]

FOLDER has completejourney and online-retail as their publishers give them. The cases `lightfm*` need that package,
and `towers` needs PyTorch.
"""

import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from tabulate import tabulate
from threadpoolctl import threadpool_limits

from alsolike.carousels.evaluation import CarouselTruth, evaluate_carousel
from alsolike.carousels.lists import carousel_lists
from alsolike.carousels.presets import Carousel
from alsolike.cooccurrence.scopes import Scope
from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.embeddings.nearest import Index, IndexSearch
from alsolike.embeddings.pipeline import EmbeddingPipeline
from alsolike.kernels.dot_products import unit
from alsolike.kernels.hashing import draws
from alsolike.kernels.sparse import CsrMatrix
from alsolike.models.features import liked
from alsolike.models.hybrid import Hybrid
from alsolike.models.prod2vec import MetaProd2Vec, Prod2Vec
from alsolike.models.two_tower import TwoTower
from alsolike.ranking.fallback_chain import ModelSettings
from alsolike.scoring.pooled import KnownUsers, MeanOfItems, PooledFactors, with_column
from embedding_tasks import K, Task, timed

Lines = Iterator[dict[str, Any]]

SKIP_GRAM = Prod2Vec(epochs=5, partitions=1)
WIDE = Prod2Vec(rank=128, window=40, negatives=20, exponent=-0.5, min_count=10, epochs=1, partitions=1)


def warmed(task: Task, model: Any) -> Any:
    """With its kernels loaded."""
    model.model_copy(update={"epochs": 1}).fit(task.log.before(task.log.summary.oldest + 10**11), task.goal)
    return model


def with_gensim(sentences: list[list[str]], model: Prod2Vec, items: int, workers: int = 1) -> tuple[Any, float]:
    """From a file, which is its quickest way. Only the training is timed."""
    from gensim.models import Word2Vec

    peer = Word2Vec(
        sg=1,
        vector_size=model.rank,
        window=model.window,
        negative=model.negatives,
        ns_exponent=model.exponent,
        sample=model.subsample,
        min_count=model.min_count,
        alpha=model.learning_rate,
        workers=workers,
    )
    peer.build_vocab(sentences)
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(" ".join(sentence) + "\n" for sentence in sentences)
        file.flush()
        words = peer.corpus_total_words
        _, seconds = timed(lambda: peer.train(corpus_file=file.name, total_words=words, epochs=model.epochs))
    vectors = np.zeros((items, model.rank), np.float32)
    vectors[np.array(peer.wv.index_to_key, int)] = peer.wv.vectors
    return vectors, seconds


def gensim(task: Task, model: Prod2Vec = SKIP_GRAM) -> Lines:
    warmed(task, model)
    runs = {
        "ours": timed(lambda: model.embed(task.past, task.goal).items),
        "gensim": with_gensim(task.sentences(), model, task.log.item_count),
    }
    for name, (vectors, seconds) in runs.items():
        speed = round(task.past.summary.events * (model.epochs or 0) / seconds)
        yield {"by": name, "seconds": seconds, "events/s": speed, "next-item recall": task.next_item_recall(vectors)}


def wide(task: Task) -> Lines:
    """MercadoLibre's settings, for one epoch."""
    return gensim(task, WIDE)


def mllib(task: Task) -> Lines:
    """One epoch. It has only hierarchical softmax, and no subsampling."""
    import pyarrow as pa
    from pyspark.ml.feature import Word2Vec
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.master("local[1]").config("spark.driver.memory", "4g").getOrCreate()
    frame = spark.createDataFrame(pa.table({"items": task.sentences()})).coalesce(1).cache()
    frame.count()
    peer = Word2Vec(vectorSize=SKIP_GRAM.rank, windowSize=SKIP_GRAM.window, inputCol="items", maxSentenceLength=10**5)
    _, seconds = timed(lambda: peer.fit(frame))
    yield {"by": "pyspark.ml", "seconds": seconds, "events/s": round(task.past.summary.events / seconds)}


def partitions(task: Task) -> Lines:
    for count in (1, 2, 8):
        vectors = Prod2Vec(partitions=count).embed(task.past, task.goal).items
        yield {
            "partitions": count,
            "prod2vec: next-item recall": task.next_item_recall(vectors),
            "hybrid: recall": task.recall(Hybrid(partitions=count, attributes=[]).fit(task.past, task.goal)),
        }


def lightfm(task: Task, loss: str = "warp", described: bool = False, epochs: int = 10, seed: int = 0) -> Lines:
    """Both get the same weights and features. Only LightFM's training is timed, and all of our fit."""
    from lightfm import LightFM

    def matrix(rows: CsrMatrix, width: int) -> Any:
        return csr_matrix((rows.values, rows.columns, rows.offsets), (rows.height, width))

    past, goal = task.past, task.goal
    model = warmed(
        task, Hybrid(loss=loss, attributes=None if described else [], epochs=epochs, partitions=1, seed=seed)
    )
    ours, seconds = timed(lambda: model.fit(past, goal))
    sides = model.sides(past, weigher := model.training_weigher(past, goal))
    pairs = matrix(liked(past.blocks.collect()[0], weigher, sides.active), len(sides.active)).tocoo()
    features = matrix(sides.items.bags, len(sides.items.hashes))
    peer = LightFM(model.rank, loss=loss, learning_rate=model.learning_rate, random_state=seed)
    given = {"item_features": features[sides.active], "sample_weight": pairs, "epochs": epochs}
    _, theirs = timed(lambda: peer.fit(pairs.sign().tocoo(), **given))
    biases, items = peer.get_item_representations(features)
    users = KnownUsers(sides.user_hashes, with_column(peer.user_embeddings, 1))
    scorer = PooledFactors.among(with_column(items, biases), None, weigher, MeanOfItems(1), users)
    yield {"by": "ours", "seconds": seconds, "recall": task.recall(ours)}
    yield {"by": "LightFM", "seconds": theirs, "recall": task.recall(scorer)}


def lightfm_features(task: Task) -> Lines:
    return lightfm(task, described=True, epochs=5)


def lightfm_bpr(task: Task) -> Lines:
    return lightfm(task, "bpr")


def lightfm_seeds(task: Task) -> Lines:
    return ({"seed": seed} | line for seed in range(1, 5) for line in lightfm(task, seed=seed))


def cold(task: Task) -> Lines:
    """The carousels of a tenth of the items, whose events the models never see, against the same users' later items."""
    hidden, as_of = draws(task.log.catalogue.ids.hashes, 1) < 0.1, task.past.summary.as_of
    blocks = task.past.blocks.map(lambda block: block.where(~hidden[block.item]).without_idle_users())
    past = Log.survey(blocks, len(task.past.summary.block_users), task.log.catalogue, as_of)

    class OfHidden(CarouselTruth):
        def pairs(self, block: Block, *arguments: Any) -> Any:
            pairs = super().pairs(block, *arguments)
            return pairs.take(np.flatnonzero(hidden[pairs.item]))

    steps = {f"popular in {name}": {"type": "popular", "within": name} for name in CATEGORIES}
    steps |= {"popular": {"type": "popular"}}
    steps |= {f"meta_prod2vec, {way}": {"type": "meta_prod2vec", "scoring": way} for way in ("probability", "cosine")}
    for name, step in steps.items():
        plan = Carousel(model=step, fallback=[]).plan("cold", past, task.goal, K)
        lists, recalls = carousel_lists(plan, past, task.goal), {}
        for later, scope in {"later": plan.truth_scope.scope, "next 5": Scope(direction="forward")}.items():
            verdict = evaluate_carousel(
                name, lists, past.catalogue.ids, K, OfHidden(scope, None), task.log, task.goal, as_of
            )
            recalls[later] = next(row.value for row in verdict.metrics if (row.metric, row.slice) == ("recall", "all"))
        yield {"carousel": name, **recalls}


def index(task: Task) -> Lines:
    vectors = unit(MetaProd2Vec(epochs=3).embed(task.past, task.goal).items)
    items = np.flatnonzero(vectors.any(axis=1))
    built, building = timed(lambda: IndexSearch().index(vectors, items))
    for each, before in [(built, building), (Index(vectors, built.among), 0)]:
        _, seconds = timed(lambda: each.top(items, K))  # noqa: B023
        yield {"items": len(items), "probes": each.probes, "recall": each.recall, "seconds": before + seconds}


def imputing(task: Task) -> Lines:
    """The category from all but the product's type, which would give it away."""
    model = MetaProd2Vec(attributes=["manufacturer_id", "brand", "package_size", "department"])
    for row in EmbeddingPipeline(model=model, impute=["product_category"]).run(task.past, task.goal).metrics:
        yield {"of": row.slice, "metric": row.metric, "value": row.value, "items": row.users}


def models(task: Task) -> Lines:
    """With their defaults, beside those that `auto` has."""
    for settings in MODELS:
        model = ModelSettings(model=settings).model
        scorer, seconds = timed(lambda: model.fit(task.past, task.goal))  # noqa: B023
        yield {"model": settings, "seconds": seconds, "recall": task.recall(scorer)}


def towers(task: Task) -> Lines:
    """On a GPU if there is one. Run it again with CUDA_VISIBLE_DEVICES= for the CPU."""
    from torch import cuda

    for loss, (scoring, layers) in product(["softmax", "wmrb"], TOWERS):
        recall = task.recall(TwoTower(loss=loss, scoring=scoring, layers=layers).fit(task.past, task.goal))
        used = cuda.max_memory_allocated() >> 20 if cuda.is_available() else 0
        yield {"loss": loss, "scoring": scoring, "layers": layers, "recall": recall, "GPU MiB so far": used}


TOWERS = [("dot", []), ("cosine", []), ("euclidean", []), ("cosine", [64])]
CATEGORIES = ["department", "product_category", "product_type"]
MODELS = [
    "popular",
    "cooccurrence",
    "als",
    "prod2vec",
    {"type": "prod2vec", "scoring": "cosine"},
    "cbow",
    "hybrid",
]
SPEEDS = [gensim, wide, mllib, lightfm, lightfm_features, lightfm_bpr, lightfm_seeds]
CASES = {case.__name__: case for case in [*SPEEDS, partitions, cold, index, imputing, models, towers]}

if __name__ == "__main__":
    loaded = cache(lambda load: load(Path(sys.argv[1])))
    with threadpool_limits(1):
        for case in sys.argv[2:] or CASES:
            task = loaded(Task.retail if case == "towers" else Task.grocery)
            table = tabulate(CASES[case](task), "keys", floatfmt=".4f", intfmt=",")
            print(f"\n{case}, on {task.past.summary.events:,} events\n{table}", flush=True)
