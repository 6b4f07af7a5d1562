"""The chat page: its files, and the path that renders its Markdown."""

import asyncio
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import FileResponse

from skainet_cli.server.bodies import Body
from skainet_cli.server.page import markdown
from skainet_cli.server.wire import json_response

_FOLDER = Path(__file__).parent
_STATIC = {path.name: path for path in (_FOLDER / "static").iterdir()}
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "x-dns-prefetch-control": "off",  # or a link in a reply would be looked up before any click
    "cache-control": "no-cache",  # or an upgrade would mix old modules with new
}

router = APIRouter()


class MarkdownBody(Body):
    text: str


@router.api_route("/", methods=["GET", "HEAD"])
async def index() -> Response:
    return FileResponse(_FOLDER / "index.html", headers=_HEADERS)


@router.api_route("/static/{name}", methods=["GET", "HEAD"])
async def static_file(name: str) -> Response:
    if not (path := _STATIC.get(name)):
        raise HTTPException(404)
    return FileResponse(path, headers=_HEADERS, media_type=_MEDIA_TYPES.get(path.suffix))


@router.post("/markdown")
async def render_markdown(request: Request) -> Response:
    body = await MarkdownBody.read(request)
    return json_response((await asyncio.to_thread(markdown.render, body.text))._asdict())
