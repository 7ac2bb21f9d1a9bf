"""The OpenAPI document as a page: plain HTML, which needs no script and no network."""

from collections.abc import Iterable, Iterator, Mapping
from html import escape
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

router = APIRouter(include_in_schema=False)

Spec = Mapping[str, Any]

_STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif; }
body { max-width: 56rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h2 { margin-top: 2.5rem; }
details, section { border-top: 1px solid #8884; padding: .5rem 0; }
summary { cursor: pointer; }
summary b { display: inline-block; width: 5rem; }
code { font: .9em ui-monospace, monospace; }
table { width: 100%; border-collapse: collapse; table-layout: fixed; }
td { padding: .2rem .75rem .2rem 0; vertical-align: top; }
small { opacity: .7; }
"""
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>turnlog API</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="icon.svg"><link rel="stylesheet" href="docs.css"><h1>turnlog API</h1>
<p>Send <code>Authorization: Bearer TOKEN</code>. For tools, this page is also
<a href="openapi.json">openapi.json</a>.</p>"""


@router.get("/docs")
def reference(request: Request) -> Response:
    return HTMLResponse(_HEAD + "\n".join(_page(request.app.openapi())))


@router.get("/docs.css")
def style() -> Response:
    return Response(_STYLE, media_type="text/css")


def _page(document: Spec) -> Iterator[str]:
    groups: dict[str, list[str]] = {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            groups.setdefault(operation["tags"][0], []).extend(_operation(method, path, operation))
    for tag, lines in groups.items():
        yield from (f"<h2>{escape(tag[0].upper() + tag[1:])}</h2>", *lines)
    yield "<h2>Schemas</h2>"
    for name, schema in document["components"]["schemas"].items():
        yield f'<section id="{escape(name)}"><h3>{escape(name)}</h3><p>{_prose(schema)}</p>'
        required = schema.get("required", ())
        yield _table(
            (field, "required" * (field in required), of, of)
            for field, of in schema.get("properties", {}).items()
        )
        yield "</section>"


def _operation(method: str, path: str, operation: Spec) -> Iterator[str]:
    yield f"<details><summary><b>{method.upper()}</b><code>{escape(path)}</code></summary>"
    yield f"<p>{_prose(operation)}</p>"
    rows = [(p["name"], p["in"], p["schema"], p) for p in operation.get("parameters", ())]
    for name, part in {"body": operation.get("requestBody"), **operation["responses"]}.items():
        if part:
            content = part.get("content") or {"": {}}
            rows += [(name, media, of.get("schema", {}), part) for media, of in content.items()]
    yield _table(rows)
    yield "</details>"


def _table(rows: Iterable[tuple[str, str, Spec, Spec]]) -> str:
    """A row is a name, a remark, a schema, and whatever holds its description."""
    cells = (
        f"<tr><td><code>{escape(name)}</code> <small>{escape(remark)}</small>"
        f"<td>{_type(schema)}<td>{_prose(described)}"
        for name, remark, schema, described in rows
    )
    return f"<table>{''.join(cells)}</table>"


def _type(schema: Spec) -> str:
    if "$ref" in schema:
        name = escape(schema["$ref"].rpartition("/")[2])
        return f'<a href="#{name}">{name}</a>'
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(map(_type, choices))
    if values := schema.get("enum"):
        return ", ".join(f"<code>{escape(str(value))}</code>" for value in values)
    if "event" in schema.get("properties", ()):
        return f"events: {_type(schema['properties']['event'])}"
    named = f"list of {_type(schema['items'])}" if "items" in schema else schema.get("type", "")
    default = schema.get("default")
    return f"{named} <small>default {escape(str(default).lower())}</small>" if default else named


def _prose(described: Spec) -> str:
    pieces = escape(described.get("description", "")).split("`")
    return "".join(f"<code>{piece}</code>" if n % 2 else piece for n, piece in enumerate(pieces))
