"""Reading an export, as a site would."""

import json

import psycopg
import redis
from psycopg.rows import dict_row


def exported(url, prefix="alsolike"):
    """All that readers see, as {name: {id: [item, ...]}}, without nulls."""
    found = {}
    if url.startswith("redis"):
        client = redis.from_url(url, decode_responses=True)
        for key in client.keys(f"{prefix}:*"):
            if not (name := key.removeprefix(f"{prefix}:")).startswith(("export", "staging:")):
                found[name] = {whose: json.loads(items) for whose, items in client.hgetall(key).items()}
        return found
    with psycopg.connect(url, row_factory=dict_row) as database:
        for view in ("recommendations", "popular", "related"):
            found |= grouped(view, database.execute(f"SELECT * FROM {prefix}.{view}").fetchall())
    return found


def grouped(table, rows):
    found = {}
    for row in sorted(rows, key=lambda row: row["rank"]):
        name = f"related:{row['carousel']}" if table == "related" else table
        whose = next(row[key] for key in ("user_id", "segment", "item_id") if key in row)
        item = {"item_id": str(row.get("related_id", row["item_id"]))}
        item |= {key: row[key] for key in ("score", "source", "reason") if row.get(key) is not None}
        item |= {"because": list(map(str, row["because"]))} if row.get("because") is not None else {}
        found.setdefault(name, {}).setdefault(str(whose), []).append(item)
    return found


def hidden_lists(url, prefix="alsolike"):
    """How many lists the server holds that readers do not see."""
    if url.startswith("redis"):
        client = redis.from_url(url)
        return sum(map(client.hlen, client.keys(f"{prefix}:staging:*")))
    with psycopg.connect(url) as database:
        shown = f"SELECT generation FROM {prefix}.export"
        query = f"SELECT count(*) FROM {prefix}.lists WHERE generation IS DISTINCT FROM ({shown})"
        return database.execute(query).fetchone()[0]
