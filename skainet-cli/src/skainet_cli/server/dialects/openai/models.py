"""/v1/models. Anthropic's list has the same path, so each card has its fields too."""

from fastapi import APIRouter, Response

from skainet_cli.server.models.listing import Entry
from skainet_cli.server.service import Served, Service
from skainet_cli.server.wire import Json, json_response, timestamp

router = APIRouter()


@router.get("/v1/models")
async def list_models(service: Served) -> Response:
    cards = [_card(service, entry) for entry in await service.catalog.listed()]
    return json_response({"object": "list", "data": cards, "has_more": False})


@router.get("/v1/models/{name:path}")
async def retrieve_model(name: str, service: Served) -> Response:
    return json_response(_card(service, await service.catalog.named(name)))


def _card(service: Service, entry: Entry) -> Json:
    return {
        "id": entry.name,
        "object": "model",
        "created": int(entry.modified),
        "owned_by": "skainet",
        "context_length": service.pool.context_of(entry),
        "task": entry.task,
        "has_vision": entry.has_vision,
        "type": "model",
        "display_name": entry.name,
        "created_at": timestamp(entry.modified),
        "lifecycle": "active",
    }
