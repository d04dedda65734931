"""The config's section `export`, and the URL in it."""

from typing import Annotated
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, Field

from alsolike.errors import register_secrets
from alsolike.settings import Settings, validated

REDIS_SCHEMES = ("redis", "rediss")
_SCHEMES = (*REDIS_SCHEMES, "postgresql", "postgres")


def _checked_url(url: str) -> str:
    """Refuses a URL in which a part of the password could be taken for something else, and so be shown."""
    scheme, separator, rest = url.partition("://")
    if not separator or scheme not in _SCHEMES:
        raise ValueError("the URL must begin with redis://, rediss:// or postgresql://.")
    try:
        parts = urlsplit(url)
        is_plain = bool(parts.hostname) and parts.port != 0 and rest.count("@") == parts.netloc.count("@") <= 1
    except ValueError:
        is_plain = False
    if not is_plain or "#" in rest or any(map(str.isspace, rest)):
        raise ValueError(
            "the URL must name one host, with a number for its port. In a password, percent-encode all but letters "
            "and digits."
        )
    register_secrets({"password": parts.password or ""}, {"password": unquote(parts.password or "")})
    return url


class Export(Settings):
    to: Annotated[str, AfterValidator(_checked_url)] | None = Field(None, repr=False)
    """The store, as `redis://HOST:PORT/NUMBER`, `rediss://...` or `postgresql://USER@HOST:PORT/DATABASE`. If it is
    set, the Airflow DAG exports every night, and `erase` and `rollback` export at their end."""
    prefix: str = Field("alsolike", pattern=r"^[a-z_][a-z0-9_]{0,62}$")
    """What the keys in Redis begin with, or the schema in PostgreSQL. Each `output` needs its own."""
    take_over: bool = False
    """Whether to replace what another `output` has exported under this prefix. Give it once, with `--set`."""

    def with_url(self, url: str | None) -> "Export":
        return self if url is None else validated(Export, self.model_dump() | {"to": url}, "--to")
