"""The Starlette application: access, the body's limit, errors and counting, around each operation."""

import asyncio
import json
import logging
import time
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial

from prometheus_client import CONTENT_TYPE_LATEST
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from alsolike.online.requests import RequestError
from alsolike.online.server.access import Access
from alsolike.online.server.bodies import BODY, Refusal, parsed
from alsolike.online.server.live_model import LiveModel
from alsolike.online.server.openapi import document
from alsolike.online.server.operations import HEALTH, OPERATIONS, Operation
from alsolike.online.server.threads import RequestThreads

logger = logging.getLogger(__name__)

_LONGEST_DETAIL = 2_000
_JSON = "application/json"


def application(live: LiveModel, access: Access, poll_seconds: float) -> Starlette:
    threads = RequestThreads()
    by_path: dict[str, dict[str, Operation]] = {}
    for operation in OPERATIONS:
        by_path.setdefault(operation.path, {})[operation.method] = operation

    async def perform(operation: Operation, request: Request) -> Response:
        if operation is HEALTH:  # it must not queue behind other work
            return _performed(operation, live, b"")
        access.check(request.headers)
        if operation.request is None:  # nor must a scrape
            return await asyncio.to_thread(_performed, operation, live, b"")
        return await threads.run(partial(_performed, operation, live, await _body(request, operation.largest_body)))

    async def endpoint(methods: dict[str, Operation], request: Request) -> Response:
        start, operation = time.perf_counter(), methods["GET" if request.method == "HEAD" else request.method]
        try:
            response = await perform(operation, request)
        except Exception as error:
            response = _failure(request, error)
        live.metrics.count(operation.path, response.status_code, time.perf_counter() - start)
        return response

    @cache
    def schema() -> bytes:
        return to_json(document(needs_token=access.token is not None))

    def openapi(request: Request) -> Response:
        access.check(request.headers)
        return Response(schema(), media_type=_JSON)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        with live.following(poll_seconds):
            yield

    routes = [Route(path, partial(endpoint, methods), methods=methods) for path, methods in by_path.items()]
    return Starlette(
        routes=[*routes, Route("/openapi.json", openapi)],
        exception_handlers={HTTPException: _failure, RequestError: _failure},
        lifespan=lifespan,
    )


async def _body(request: Request, limit: int) -> bytes:
    """Starlette's own limit answers in plain text, which names no field."""
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            if (size := size + len(chunk)) > limit:
                raise Refusal(413, BODY, f"at most {limit:,} bytes are taken.")
            chunks.append(chunk)
    except ClientDisconnect:
        raise Refusal(400, BODY, "the connection closed before the end.") from None
    return b"".join(chunks)


def _performed(operation: Operation, live: LiveModel, body: bytes) -> Response:
    result = operation.run(live, parsed(operation.request, body)) if operation.request else operation.run(live)
    if operation.response is None:
        return Response(result, media_type=CONTENT_TYPE_LATEST)
    return Response(to_json(result, inf_nan_mode="null"), media_type=_JSON)


def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestError):
        status = error.status if isinstance(error, Refusal) else 422
        return _error(status, error.field, str(error), {"WWW-Authenticate": "Bearer"} if status == 401 else {})
    if isinstance(error, HTTPException):
        offered = ", ".join(f"{each.method} {each.path}" for each in OPERATIONS)
        detail = f"{error.detail}. There are {offered} and GET /openapi.json."
        return _error(
            error.status_code, "method" if error.status_code == 405 else "path", detail, {**(error.headers or {})}
        )
    # Without the error's message, which may quote a user's id.
    frames = "".join(traceback.format_tb(error.__traceback__))
    logger.error("%s failed with %s:\n%s", request.scope["path"], type(error).__name__, frames)
    return _error(500, None, "The server failed. Its log shows where.", {})


def _error(status: int, field: str | None, detail: str, headers: dict[str, str]) -> Response:
    """`json` escapes a lone surrogate, which a quoted key may hold."""
    body = {"field": field and field[:_LONGEST_DETAIL], "detail": detail[:_LONGEST_DETAIL]}
    return Response(json.dumps(body), status, headers, _JSON)
