"""ALS's recall beside `implicit`'s on two public logs: public_logs.py FOLDER.

FOLDER holds online-retail/by-day and completejourney. The last tenth of each log's events is held out.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd

import checks
from bench import ALS, Bench

K = 10
REGULARISATIONS = (0.01, 10, 100, 1000)


def retail(folder: Path) -> pd.DataFrame:
    days = sorted(folder.glob("online-retail/by-day/*.csv"))
    rows = pd.concat(pd.read_csv(day, dtype={"StockCode": str}) for day in days).query("Quantity > 0")
    rows = rows[rows.CustomerID.notna()]
    return events(rows.CustomerID, rows.StockCode, rows.InvoiceDate)


def grocery(folder: Path) -> pd.DataFrame:
    rows = pd.read_parquet(folder / "completejourney/transactions.parquet").query("quantity > 0")
    return events(rows.household_id, rows.product_id, rows.transaction_timestamp)


def events(user: pd.Series, item: pd.Series, time: pd.Series) -> pd.DataFrame:
    times = pd.to_datetime(time, utc=True).array
    return pd.DataFrame({"user_id": pd.factorize(user)[0], "item_id": pd.factorize(item)[0], "timestamp": times})


with tempfile.TemporaryDirectory() as scratch:
    bench = Bench(Path(scratch), scale=1, reuse_peers=False, peer_limit=float("inf"), replay_python="")
    for load in (retail, grocery):
        rows, log = load(Path(sys.argv[1])), bench.work / load.__name__
        earlier = rows.timestamp < rows.timestamp.quantile(0.9)
        (log / "events").mkdir(parents=True)
        rows[earlier].to_parquet(log / "events/all.parquet", index=False)
        rows[~earlier].to_parquet(log / "held_out.parquet", index=False)
        runs = [bench.ours("als", log, K, ALS)]
        runs += [bench.peer(f"implicit{strength}", "implicit_als.py", log, K, strength) for strength in REGULARISATIONS]
        mine, *theirs = (checks.recall(checks.lists_in(run.folder), checks.unseen_truth(log)) for run in runs)
        print(f"{log.name}: recall@{K} {mine:.4f}; implicit by regularisation:")
        for strength, found in zip(REGULARISATIONS, theirs, strict=True):
            print(f"  {strength}: {found:.4f}, ours is {mine / found:.2f}x")
