"""/api/tags, /api/show, /api/ps and /api/version."""

import asyncio
import hashlib

from fastapi import APIRouter, Request, Response

import skainet
from skainet_cli.server.bodies import Body
from skainet_cli.server.models.listing import Entry
from skainet_cli.server.service import Served
from skainet_cli.server.wire import Json, json_response, timestamp

_API_VERSION = "0.13.0"
"""Clients compare this with Ollama's releases, to learn which features they may use."""
_NEVER = "2200-01-01T00:00:00Z"  # a model is dropped for room, not after a time
_CAPABILITIES = {"generate": "completion", "embed": "embedding", "rerank": "rerank"}

router = APIRouter()


class ShowBody(Body):
    model: str = ""

    synonyms = {"name": "model"}


@router.api_route("/api/version", methods=["GET", "HEAD"])
async def version() -> Response:
    return json_response({"version": _API_VERSION, "skainet": skainet.__version__})


@router.api_route("/api/tags", methods=["GET", "HEAD"])
async def list_models(service: Served) -> Response:
    return json_response({"models": list(map(_card, await service.catalog.listed()))})


@router.get("/api/ps")
async def list_loaded_models(service: Served) -> Response:
    cards = [
        _card(loaded.entry)
        | {
            "size": loaded.model.plan.model_bytes,
            "size_vram": 0,
            "context_length": loaded.model.context_length,
            "expires_at": _NEVER,
        }
        for loaded in reversed(service.pool.loaded)
    ]
    return json_response({"models": cards})


@router.post("/api/show")
async def show_model(request: Request, service: Served) -> Response:
    entry = await service.catalog.find((await ShowBody.read(request)).model, None)
    template = await asyncio.to_thread(_template, entry)
    info = {
        "general.architecture": entry.family,
        "general.basename": entry.name,
        "general.parameter_count": entry.n_parameters,
        f"{entry.family}.context_length": service.pool.context_of(entry),
    }
    capabilities = [_CAPABILITIES[entry.task]] + ["vision"] * entry.has_vision
    capabilities += ["tools"] * bool(template) + ["thinking"] * ("think" in template)
    return json_response(
        {
            "modified_at": timestamp(entry.modified),
            "details": _details(entry),
            "model_info": info,
            "capabilities": capabilities,
            "template": template,
            **dict.fromkeys(("modelfile", "parameters", "license"), ""),
        }
    )


def _template(entry: Entry) -> str:
    templates = skainet.load_tokenizer(entry.path).vocabulary.templates
    return templates.get("default", "") if entry.task == "generate" else ""


def _card(entry: Entry) -> Json:
    identity = f"{entry.name} {entry.nbytes} {entry.modified}"
    return {
        "name": entry.name,
        "model": entry.name,
        "modified_at": timestamp(entry.modified),
        "size": entry.nbytes,
        "digest": hashlib.sha256(identity.encode()).hexdigest(),
        "details": _details(entry),
    }


def _details(entry: Entry) -> Json:
    count = entry.n_parameters
    return {
        "parent_model": "",
        "format": entry.format,
        "family": entry.family,
        "families": [entry.family],
        "parameter_size": f"{count / 1e9:.1f}B" if count >= 1e9 else f"{count / 1e6:.2f}M",
        "quantization_level": entry.encoding,
    }
