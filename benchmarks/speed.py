"""alsolike beside its peers: whole processes, from the file to lists for every user. Run nothing else meanwhile."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import checks
from alsolike.dataset.ids import Ids
from bench import ALS, WHOLE, WINDOW, Bench, Run, main
from logs import SHAPES

REPLAY_SCALE = 0.04


def compare(ours: Run, peer: Run) -> None:
    mine, theirs = ours.measurement, peer.measurement
    print(f"  whole job: {'' if theirs.finished else 'over '}{theirs.seconds / mine.seconds:.1f}x as fast")
    if "fit" in theirs.stages:
        print(f"  fit alone: {theirs.stages['fit'] / mine.stages['fit']:.1f}x as fast")


def compare_recall(ours: Run, peer: Run, truth: pa.Table) -> None:
    if peer.measurement.finished:
        mine, theirs = (checks.recall(checks.lists_in(run.folder), truth) for run in (ours, peer))
        print(f"  recall on held-out events: {mine:.4f} against {theirs:.4f}, {mine / theirs:.2f}x")


def als(bench: Bench, shape: str) -> None:
    log, k = bench.log(shape), SHAPES[shape].k
    ours, peer = bench.ours("als", log, k, ALS), bench.peer("implicit", "implicit_als.py", log, k)
    compare(ours, peer)
    compare_recall(ours, peer, checks.unseen_truth(log))
    print(f"  largest relative gap to brute force: {checks.worst_shortfall(ours.folder, k):.1e}")
    fitted, equal = checks.top_k_microseconds(ours.folder, k)
    print(f"  top k per user and core: {fitted:.0f} µs, and {equal:.0f} µs if all norms are equal")


def mllib(bench: Bench) -> None:
    log, k = bench.log("music"), SHAPES["music"].k
    ours, peer = bench.ours("als", log, k, ALS), bench.peer("mllib", "mllib_als.py", log, k)
    compare(ours, peer)
    compare_recall(ours, peer, checks.unseen_truth(log))


def window(bench: Bench) -> None:
    log, k = bench.log("music"), SHAPES["music"].k
    items, _ = Ids.encode(pq.read_table(log / "events", columns=["item_id"])[0])
    places = pa.table({"item_id": items.typed(pa.int64()), "place": np.arange(len(items), dtype=np.int32)})
    pq.write_table(places, log / "ties.parquet")
    ours = bench.ours("window", log, k, WINDOW)
    peer = bench.peer("dataframe", "dataframe_window.py", log, k, log / "ties.parquet")
    compare(ours, peer)
    if peer.measurement.finished:
        share = checks.share_of_equal_scores(checks.lists_in(ours.folder), checks.lists_in(peer.folder))
        print(f"  rows with the same score at the same rank: {share:.4%}")


def cosine(bench: Bench) -> None:
    log, k = bench.log("music"), SHAPES["music"].k
    ours, peer = bench.ours("whole", log, k, WHOLE), bench.peer("implicit-cosine", "implicit_cosine.py", log, k)
    compare(ours, peer)
    compare_recall(ours, peer, checks.unseen_truth(log))


def auto(bench: Bench) -> None:
    log, k = bench.log("music"), SHAPES["music"].k
    ours, single = bench.ours("auto", log, k, {"type": "auto"}), bench.ours("als", log, k, ALS)
    print(f"  auto takes {ours.measurement.seconds / single.measurement.seconds:.1f}x as long as ALS")


def replay(bench: Bench) -> None:
    log, k = bench.log("music", REPLAY_SCALE), SHAPES["music"].k
    ours = bench.ours("whole", log, k, WHOLE)
    peer = bench.peer("replay", "replay_knn.py", log, k, python=bench.replay_python)
    compare(ours, peer)
    compare_recall(ours, peer, checks.unseen_truth(log))


if __name__ == "__main__":
    shapes = {shape: partial(als, shape=shape) for shape in SHAPES}
    main(__doc__, {**shapes, "window": window, "cosine": cosine, "auto": auto, "replay": replay, "mllib": mllib})
