"""The routes, and the middleware around them."""

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

import skainet
from skainet_cli.server import dialects, page
from skainet_cli.server.admission import Admission
from skainet_cli.server.errors import ApiError
from skainet_cli.server.guard import Access, Guard
from skainet_cli.server.log import RequestLogger
from skainet_cli.server.service import Served, Service
from skainet_cli.server.wire import json_response

router = APIRouter()


def create_app(service: Service, access: Access, max_requests: int) -> ASGIApp:
    """The ASGI application: the routes within the middleware."""
    routes = FastAPI(openapi_url=None)
    routes.state.service = service
    for part in (*dialects.ROUTERS, page.router, router):
        routes.include_router(part)
    for failure in (ApiError, HTTPException, skainet.SkainetError, Exception):
        routes.add_exception_handler(failure, _report)
    app: ASGIApp = Guard(Admission(routes, max_requests, service.metrics), access)
    if access.origins:  # outside the guard, since a browser's preflight request has no key
        methods = ["GET", "POST", "DELETE"]
        app = CORSMiddleware(app, sorted(access.origins), methods, allow_headers=["*"])
    return RequestLogger(app, service.metrics)


async def _report(request: Request, error: Exception) -> Response:
    return ApiError.of(error).response(request.scope["path"])


@router.api_route("/health", methods=["GET", "HEAD"])
async def health() -> Response:
    return json_response({"status": "ok"})


@router.get("/status")
async def status(service: Served) -> Response:
    return json_response(service.status())


@router.get("/metrics")
async def metrics(service: Served) -> Response:
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)
