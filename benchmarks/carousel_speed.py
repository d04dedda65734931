"""The time of `bought_together` and `similar`, beside that of fitting `auto` in the same run."""

from functools import partial

from bench import Bench, main

CAROUSELS = ["bought_together", "similar"]


def run(bench: Bench, scale: float) -> None:
    log = bench.log("music", scale)
    job = bench.ours(
        "carousels", log, 10, {"type": "auto"}, items={"path": str(log / "items.parquet")}, related=CAROUSELS
    )
    stages = job.measurement.stages
    both = sum(stages[name] for name in CAROUSELS)
    print(f"  both carousels take {both:.1f} s, which is {both / stages['fit']:.2f}x the fit")


if __name__ == "__main__":
    main(__doc__, {"tenth": partial(run, scale=0.1), "third": partial(run, scale=0.3), "full": partial(run, scale=1)})
