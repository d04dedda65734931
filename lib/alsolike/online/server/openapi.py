"""The OpenAPI document."""

from importlib.metadata import version
from typing import Any

from pydantic.json_schema import models_json_schema

from alsolike.online.requests import Condition, Event
from alsolike.online.server.access import TOKEN_VARIABLE
from alsolike.online.server.operations import HEALTH, OPERATIONS, Operation
from alsolike.online.server.responses import Error, Item
from alsolike.settings import Settings, field_docs

_SCHEMAS = "#/components/schemas/{model}"


def document(needs_token: bool) -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    for operation in OPERATIONS:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _described(operation, needs_token)
    token = {"type": "http", "scheme": "bearer", "description": f"The server's {TOKEN_VARIABLE}."}
    return {
        "openapi": "3.1.0",
        "info": {"title": "alsolike", "version": version("alsolike")},
        "paths": paths,
        "components": {"schemas": _schemas(), "securitySchemes": {"token": token}},
    }


def _schemas() -> dict[str, Any]:
    named = (kind for operation in OPERATIONS for kind in (operation.request, operation.response) if kind)
    kinds: set[type[Settings]] = {Condition, Error, Event, Item, *named}
    schemas = models_json_schema([(kind, "validation") for kind in kinds], ref_template=_SCHEMAS)[1]["$defs"]
    for kind in kinds:
        for name, text in field_docs(kind).items():
            schemas[kind.__name__]["properties"][name] |= {"description": text} if text else {}
    return schemas


def _described(operation: Operation, needs_token: bool) -> dict[str, Any]:
    described: dict[str, Any] = {
        "operationId": f"{operation.method.lower()}_{operation.path[1:]}",
        "summary": operation.summary,
    }
    errors: dict[int, str] = {}
    if operation.request:
        described["requestBody"] = {"required": True, "content": _content(operation.request)}
        errors |= {400: "The body is not JSON.", 413: f"The body is over {operation.largest_body:,} bytes."}
        errors[422] = "A key is invalid, or asks for something that this model lacks."
    if operation.method == "PUT":
        errors[409] = "The server cannot replace its stock file."
    if operation is not HEALTH and needs_token:
        described["security"], errors[401] = [{"token": []}], "The token is missing or wrong."
    elif operation is not HEALTH:
        errors[403] = "The request came from a web page, or for another host than loopback."
    responses = {str(status): {"description": errors[status], "content": _content(Error)} for status in sorted(errors)}
    success = {"description": "The answer.", "content": _content(operation.response)}
    return described | {"responses": {"200": success} | responses}


def _content(kind: type[Settings] | None) -> dict[str, Any]:
    if kind is None:
        return {"text/plain": {"schema": {"type": "string"}}}
    return {"application/json": {"schema": {"$ref": _SCHEMAS.format(model=kind.__name__)}}}
