"""Redis: one hash for each kind of list, which is filled under another key and then renamed.

The hash PREFIX:export records the owner, the generation that is being staged, and every key that is ours. Each step
is one Lua script or transaction, so it checks that record and acts on it atomically.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.compute as pc
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from alsolike.errors import InputError
from alsolike.io.stores.encoding import concatenated
from alsolike.io.stores.store import CONNECT_SECONDS, Lists, Owner, Store, one_line

_ANSWER_SECONDS = 120
_LISTS_A_CALL = 3000  # other clients wait meanwhile
_SPARE_MEMORY = 0.1

_SHARED = """
local record, live, generation = KEYS[1], ARGV[1] .. ':', ARGV[2]
local staging, own = live .. 'staging:', generation .. ':'
local function get(field) return redis.call('HGET', record, field) end
local function is_foreign(mark, start, name)
  local kind = redis.call('TYPE', start .. name).ok
  return kind ~= 'none' and (kind ~= 'hash' or not get(mark .. name))
end
local function drop(mark, start)
  for _, field in ipairs(redis.call('HKEYS', record)) do
    if field:sub(1, #mark) == mark then
      local name = field:sub(#mark + 1)
      if not is_foreign(mark, start, name) then redis.call('UNLINK', start .. name) end
      redis.call('HDEL', record, field)
    end
  end
end
"""
_BEGIN = """
local kind = redis.call('TYPE', record).ok
if kind ~= 'none' then
  if kind ~= 'hash' or get('written_by') ~= 'alsolike' then return {'foreign', record} end
  if get('owner') ~= ARGV[3] and ARGV[5] ~= '1' then return {'owner', get('output')} end
end
drop('staged:', staging)
redis.call('HSET', record, 'written_by', 'alsolike', 'owner', ARGV[3], 'output', ARGV[4], 'staging', generation)
"""
_AFTER_WRITE = """
if get('staging') ~= generation then
  redis.call('UNLINK', staging .. own .. ARGV[3])
  return {'overtaken'}
end
redis.call('HSET', record, 'staged:' .. own .. ARGV[3], 1)
"""
_SWITCH = """
if get('staging') ~= generation then return {'overtaken'} end
for at = 4, #ARGV, 2 do
  local name, written = ARGV[at], tonumber(ARGV[at + 1])
  local found = redis.call('HLEN', staging .. own .. name)
  if found ~= written then return {'incomplete', name, found, written} end
  if is_foreign('lists:', live, name) then return {'foreign', live .. name} end
  -- Redis does not undo half a script, so a user who may not rename must fail before anything changes.
  redis.call('RENAME', staging .. own .. name, staging .. own .. name)
end
redis.call('HSET', record, 'as_of', ARGV[3])
drop('lists:', live)
for at = 4, #ARGV, 2 do
  redis.call('RENAME', staging .. own .. ARGV[at], live .. ARGV[at])
  redis.call('HSET', record, 'lists:' .. ARGV[at], ARGV[at + 1])
end
drop('staged:', staging)
redis.call('HDEL', record, 'staging')
"""
_CLEAN_UP = """
if get('staging') == generation then
  drop('staged:', staging)
  redis.call('HDEL', record, 'staging')
end
"""


class RedisStore(Store):
    product = "Redis"
    password_variable = "REDISCLI_AUTH"

    def check(self) -> None:
        with self._client(CONNECT_SECONDS) as client:
            client.pipeline().ping().execute()  # a user who may not begin a transaction must not write outside one
            if _info(client, "cluster").get("cluster_enabled"):
                raise InputError(f"{self} is part of a Redis Cluster. Export to a server that is not sharded.")

    def begin(self, owner: Owner, take_over: bool) -> None:
        self._run(_BEGIN, *owner, int(take_over))

    def write(self, part: str, batches: Iterable[Lists]) -> None:
        with self._client() as client:
            evicts = _info(client, "memory").get("maxmemory_policy", "").startswith("allkeys")
            for name, ids, items in batches:
                for start in range(0, len(ids), _LISTS_A_CALL):
                    some = slice(start, start + _LISTS_A_CALL)
                    pairs = concatenated(*_bulk_strings(ids[some]), *_bulk_strings(items[some]))
                    if evicts:
                        self._check_room(client, len(pairs))
                    self._send(client.connection, name, pairs, len(ids[some]))

    def _send(self, connection: Any, name: str, pairs: pa.Buffer, count: int) -> None:
        """The client's own packing would take longer than all the rest, and so would passing the lists through Lua."""
        key = f"{self.prefix}:staging:{self.generation}:{name}".encode()
        head = b"*%d\r\n$4\r\nHSET\r\n$%d\r\n%b\r\n" % (2 + 2 * count, len(key), key)
        tail = connection.pack_commands([self._command(_AFTER_WRITE, name), ["EXEC"]])
        connection.send_packed_command([*connection.pack_command("MULTI"), head, memoryview(pairs), *tail])
        *_, answers = (connection.read_response() for _ in range(4))
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
        self._raise_refusal(answers[-1])

    def switch(self, counts: Mapping[str, int], as_of: str) -> None:
        self._run(_SWITCH, as_of, *(word for pair in counts.items() for word in pair))

    def clean_up(self) -> None:
        self._run(_CLEAN_UP)

    def _check_room(self, client: Any, size: int) -> None:
        """Stops before the server would make room by evicting the lists that readers use, or others' keys."""
        memory = _info(client, "memory")
        if 0 < memory["maxmemory"] * (1 - _SPARE_MEMORY) < memory["used_memory"] + 2 * size:
            raise self._full()

    def _full(self) -> InputError:
        return InputError(
            f"{self} has too little memory for the new lists beside the old, so readers keep the earlier export. "
            "Raise its `maxmemory`, or lower `k`."
        )

    def _command(self, script: str, *arguments: object) -> list[str]:
        words = "EVAL", _SHARED + script, 1, f"{self.prefix}:export", self.prefix, self.generation, *arguments
        return list(map(str, words))

    def _run(self, script: str, *arguments: object) -> None:
        with self._client() as client:
            self._raise_refusal(client.execute_command(*self._command(script, *arguments)))

    def _raise_refusal(self, answer: list[Any] | None) -> None:
        match answer:
            case ["foreign", key]:
                raise self._not_ours(f"the key {key!r}")
            case ["owner", output]:
                raise self._other_owner(output)
            case ["overtaken"]:
                raise self._overtaken()
            case ["incomplete", name, found, written]:
                raise self._incomplete(name, found, written)

    @contextmanager
    def _client(self, patience: int = _ANSWER_SECONDS) -> Iterator[Any]:
        if not re.fullmatch(r"/?\d*", urlsplit(self.url).path):  # the client would take database 0
            raise self._bad_url()
        try:
            pool = redis.ConnectionPool.from_url(
                self.url,
                password=self.password,
                socket_connect_timeout=CONNECT_SECONDS,
                socket_timeout=patience,
                retry=Retry(NoBackoff(), 0),
                decode_responses=True,
                protocol=2,
            )
            client = redis.Redis(connection_pool=pool, single_connection_client=True)
        except (TypeError, ValueError):
            raise self._bad_url() from None
        except redis.RedisError as error:
            raise self._unusable(error) from None
        try:
            yield client
        except (redis.ConnectionError, redis.TimeoutError) as error:
            raise self._unusable(error) from None
        except redis.RedisError as error:
            if "'maxmemory'" in str(error):
                raise self._full() from None
            raise InputError(f"{self} refused the export: {one_line(error)}.") from None
        finally:
            pool.disconnect()


def _bulk_strings(text: pa.Array) -> list[pa.Array | bytes]:
    return [b"$", pc.binary_length(text).cast(pa.string()), b"\r\n", text, b"\r\n"]


def _info(client: Any, section: str) -> dict[str, Any]:
    """Empty if the user may not ask."""
    try:
        return client.info(section)
    except redis.ResponseError:
        return {}
