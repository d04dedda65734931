"""PostgreSQL: one table of lists, and views that show the generation which the table `export` names.

Only rows ever change. Renaming or truncating tables would queue readers behind a lock, show an empty table to older
snapshots, and leave users' grants and views behind on the old table.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from alsolike.errors import InputError
from alsolike.io.stores.encoding import concatenated
from alsolike.io.stores.store import CONNECT_SECONDS, Lists, Owner, Store, one_line

_MARK = "Written by alsolike"
_COPY_START, _COPY_END = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"

_SHOWN_ITEMS = """
    FROM {schema}.lists, ROWS FROM (
        json_to_recordset(items) AS (item_id text, score float8, source text, reason text, because text[])
    ) WITH ORDINALITY AS item (item_id, score, source, reason, because, rank)
    WHERE generation = (SELECT generation FROM {schema}.export)
"""
_RELATIONS = {
    "export": """
        CREATE TABLE {schema}.export (
            as_of timestamptz, output text, owner text, generation bigint, staging bigint, staged_parts text[]
        )""",
    # Unlike a B-tree, a hash index takes ids of any length.
    "lists": """
        CREATE TABLE {schema}.lists (
            generation bigint NOT NULL, name text NOT NULL, id text NOT NULL, items json NOT NULL
        );
        CREATE INDEX ON {schema}.lists USING hash (id)""",
    "recommendations": f"""
        CREATE VIEW {{schema}}.recommendations AS
        SELECT id AS user_id, rank::int, item_id, score, source, reason, because
        {_SHOWN_ITEMS} AND name = 'recommendations'""",
    "popular": f"""
        CREATE VIEW {{schema}}.popular AS
        SELECT id AS segment, rank::int, item_id, score
        {_SHOWN_ITEMS} AND name = 'popular'""",
    "related": f"""
        CREATE VIEW {{schema}}.related AS
        SELECT substr(name, length('related:') + 1) AS carousel, id AS item_id, rank::int, item_id AS related_id,
            score, source
        {_SHOWN_ITEMS} AND starts_with(name, 'related:')""",
}
_EXISTING = """
    SELECT relname, obj_description(oid, 'pg_class') FROM pg_class
    WHERE relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = %s)
"""

Connection = psycopg.Connection[Any]


class PostgresStore(Store):
    product = "PostgreSQL"
    password_variable = "PGPASSWORD"
    nul = "\N{REPLACEMENT CHARACTER}"

    def check(self) -> None:
        with self._transaction() as database:
            database.execute("SELECT 1")

    def begin(self, owner: Owner, take_over: bool) -> None:
        with self._transaction() as database:
            database.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [f"alsolike {self.prefix}"])
            self._create_missing(database)
            found = self._run(database, "SELECT owner, output FROM {schema}.export").fetchone()
            if found is None:
                self._run(database, "INSERT INTO {schema}.export DEFAULT VALUES")
            elif found[0] != owner.key and not take_over:
                raise self._other_owner(found[1])
            claim = "UPDATE {schema}.export SET owner = %s, output = %s, staging = %s, staged_parts = ARRAY[]::text[]"
            self._run(database, claim, *owner, self.generation)

    def write(self, part: str, batches: Iterable[Lists]) -> None:
        with self._transaction() as database:
            with database.cursor().copy(self._sql("COPY {schema}.lists FROM STDIN (FORMAT binary)")) as copy:
                copy.write(_COPY_START)
                for name, ids, items in batches:
                    start = struct.pack("!hiqi", 4, 8, self.generation, len(name.encode())) + name.encode()
                    copy.write(memoryview(concatenated(start, _lengths(ids), ids, _lengths(items), items)))
                copy.write(_COPY_END)
            # Only now, so that an attempt which hangs does not hold up the next.
            if part in self._lock_staging(database):
                database.rollback()
            else:
                self._run(database, "UPDATE {schema}.export SET staged_parts = staged_parts || %s::text", part)

    def switch(self, counts: Mapping[str, int], as_of: str) -> None:
        with self._transaction() as database:
            self._run(database, "ANALYZE (SKIP_LOCKED) {schema}.lists (generation, name, id)")
            self._lock_staging(database)
            counting = "SELECT name, count(*) FROM {schema}.lists WHERE generation = %s GROUP BY name"
            found = dict(self._run(database, counting, self.generation).fetchall())
            for name, written in counts.items():
                if found.get(name) != written:
                    raise self._incomplete(name, found.get(name, 0), written)
            self._run(database, "UPDATE {schema}.export SET generation = staging, staging = NULL, as_of = %s", as_of)

    def clean_up(self) -> None:
        with self._transaction() as database:
            self._run(database, "UPDATE {schema}.export SET staging = NULL WHERE staging = %s", self.generation)
            database.commit()
            # Two deletions could deadlock. Neither readers nor COPY wait for this lock.
            self._run(database, "LOCK {schema}.lists IN SHARE UPDATE EXCLUSIVE MODE")
            self._run(
                database,
                """DELETE FROM {schema}.lists
                WHERE generation IS DISTINCT FROM (SELECT generation FROM {schema}.export)
                AND generation IS DISTINCT FROM (SELECT staging FROM {schema}.export)""",
            )

    def _lock_staging(self, database: Connection) -> list[str]:
        """Returns the parts that are stored. No other generation can begin until the transaction ends."""
        query = "SELECT staged_parts FROM {schema}.export WHERE staging = %s FOR UPDATE"
        if (found := self._run(database, query, self.generation).fetchone()) is None:
            raise self._overtaken()
        return found[0]

    def _create_missing(self, database: Connection) -> None:
        # IF NOT EXISTS would need the right to create schemas even if it does exist.
        if not database.execute("SELECT 1 FROM pg_namespace WHERE nspname = %s", [self.prefix]).fetchone():
            self._run(database, "CREATE SCHEMA {schema}")
        existing = dict(database.execute(_EXISTING, [self.prefix]).fetchall())
        for name, creation in _RELATIONS.items():
            if name not in existing:
                self._run(database, creation)
                self._run(database, f"COMMENT ON {creation.split()[1]} {{schema}}.{name} IS '{_MARK}'")
            elif not (existing[name] or "").startswith(_MARK):
                raise self._not_ours(f"{self.prefix}.{name}")
        if "lists" not in existing:
            # Several times as fast as the default, on servers that have it.
            with suppress(psycopg.NotSupportedError, psycopg.errors.SyntaxError), database.transaction():
                self._run(database, "ALTER TABLE {schema}.lists ALTER items SET COMPRESSION lz4")

    def _sql(self, statement: str) -> sql.Composed:
        return sql.SQL(statement).format(schema=sql.Identifier(self.prefix))

    def _run(self, database: Connection, statement: str, *values: object) -> psycopg.Cursor[Any]:
        return database.execute(self._sql(statement), values or None)

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        defaults = {"password": self.password, "connect_timeout": CONNECT_SECONDS, "application_name": "alsolike"}
        try:
            options: dict[str, Any] = defaults | conninfo_to_dict(self.url) | {"client_encoding": "UTF8"}
            database = psycopg.connect(**options, prepare_threshold=None)
        except (psycopg.ProgrammingError, UnicodeError):
            raise self._bad_url() from None
        except psycopg.Error as error:
            raise self._unusable(error) from None
        try:
            with database:
                database.isolation_level = psycopg.IsolationLevel.READ_COMMITTED  # whatever the server's default
                yield database
        except psycopg.Error as error:
            raise InputError(f"{self} refused the export: {one_line(error)}.") from None


def _lengths(text: pa.Array) -> pa.Array:
    lengths = pc.binary_length(text).to_numpy().astype(">i4")
    return pa.Array.from_buffers(pa.binary(4), len(text), [None, pa.py_buffer(lengths.tobytes())])
