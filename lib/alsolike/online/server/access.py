"""Who may ask. Lists reveal what people bought."""

import hmac
import re
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from alsolike.errors import InputError
from alsolike.online.server.bodies import Refusal

TOKEN_VARIABLE = "ALSOLIKE_TOKEN"
_SHORTEST_TOKEN = 16
_HOW_TO_SET = f"Set the environment variable {TOKEN_VARIABLE}, for example to the output of `openssl rand -hex 32`."


@dataclass(frozen=True)
class Access:
    token: str | None = field(default=None, repr=False)

    def check_address(self, address: str) -> None:
        """Raises unless it is safe to listen on this IP address."""
        if self.token is None and not _is_loopback(address):
            raise InputError(
                f"Other hosts could reach {address}, and lists reveal what people bought, so it needs a token. "
                + _HOW_TO_SET
            )
        if self.token is not None and not re.fullmatch(f"[!-~]{{{_SHORTEST_TOKEN},}}", self.token):
            raise InputError(f"A token needs at least {_SHORTEST_TOKEN} ASCII characters and no spaces. {_HOW_TO_SET}")

    def check(self, headers: Headers) -> None:
        if self.token is not None:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), self.token.encode()):
                raise Refusal(401, "Authorization", f"send `Bearer`, a space, and the server's {TOKEN_VARIABLE}.")
        # A web page can reach loopback by pointing its own name there, or by a cross-site POST. Browsers send `Origin`
        # with every POST and PUT, so the content type need not be checked, and plain `curl -d` works.
        elif not _names_loopback(headers.get("host", "localhost")):
            raise Refusal(403, "Host", f"only localhost or a loopback address is taken unless {TOKEN_VARIABLE} is set.")
        elif "origin" in headers:
            raise Refusal(403, "Origin", f"requests from web pages are refused unless {TOKEN_VARIABLE} is set.")


def _is_loopback(address: str) -> bool:
    return address in ("127.0.0.1", "localhost") or ip_address(address).is_loopback


def _names_loopback(host: str) -> bool:
    with suppress(ValueError):
        return _is_loopback(urlsplit(f"//{host}").hostname or "")
    return False
