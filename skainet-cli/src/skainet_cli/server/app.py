"""The routes, and the middleware around them."""

from pathlib import Path

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

import skainet
from skainet_cli.server import chat, completions, embeddings
from skainet_cli.server.admission import Admission
from skainet_cli.server.guard import Access, Guard
from skainet_cli.server.metrics import Counting
from skainet_cli.server.schemas import ChatRequest, CompletionRequest, EmbeddingRequest
from skainet_cli.server.service import Service
from skainet_cli.server.wire import ApiError, json_response

_PAGE = Path(__file__).with_name("page.html")
_PAGE_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-cache",
}


def create_app(service: Service, access: Access, max_requests: int) -> ASGIApp:
    routes = FastAPI(openapi_url=None)
    routes.include_router(_openai_routes(service))
    routes.include_router(_own_routes(service))
    routes.mount("/static", StaticFiles(directory=_PAGE.with_name("static")))
    for failure in (ApiError, HTTPException, skainet.SkainetError, Exception):
        routes.add_exception_handler(failure, _report)
    app: ASGIApp = Guard(Admission(routes, max_requests, service.metrics), access)
    if access.origins:  # outside the guard, since a browser's preflight request has no key
        app = CORSMiddleware(
            app, sorted(access.origins), allow_methods=["GET", "POST"], allow_headers=["*"]
        )
    return Counting(app, service.metrics)


async def _report(_: Request, error: Exception) -> Response:
    return ApiError.of(error).response()


def _openai_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.post("/chat/completions")
    async def create_chat_completion(request: Request) -> Response:
        return await chat.answer(service, ChatRequest.parse(await request.body()))

    @router.post("/completions")
    async def create_completion(request: Request) -> Response:
        return await completions.answer(service, CompletionRequest.parse(await request.body()))

    @router.post("/embeddings")
    async def create_embeddings(request: Request) -> Response:
        return await embeddings.answer(service, EmbeddingRequest.parse(await request.body()))

    @router.get("/models")
    async def list_models() -> Response:
        return json_response({"object": "list", "data": [service.card()]})

    @router.get("/models/{name:path}")
    async def retrieve_model(name: str) -> Response:
        if name != service.name:
            raise ApiError(404, f"The only model here is {service.name}.", code="model_not_found")
        return json_response(service.card())

    return router


def _own_routes(service: Service) -> APIRouter:
    router = APIRouter()

    @router.api_route("/", methods=["GET", "HEAD"])
    async def page() -> Response:
        return FileResponse(_PAGE, headers=_PAGE_HEADERS)

    @router.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> Response:
        return json_response({"status": "ok"})

    @router.get("/status")
    async def status() -> Response:
        return json_response(service.status())

    @router.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return router
