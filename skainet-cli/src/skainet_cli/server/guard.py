"""Who may call the server: the checks of Host, Origin and API key."""

import hmac
import ipaddress
import re
import socket
from collections.abc import Iterable
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from skainet_cli.server.errors import ApiError

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::\d+)?")
_OPEN_PATHS = re.compile(r"/|/health|/static/[\w.-]+")
"""A probe has no key, and the page must load before it can ask for one."""


def _host_name(host: str) -> str:
    """The name or address in a Host header, or nothing if it is malformed."""
    match = _HOST.fullmatch(host.lower())
    return match[1] or match[2] if match else ""


@dataclass(frozen=True)
class Access:
    """The key, host names and origins that the server accepts."""

    api_key: str | None = field(repr=False)
    is_loopback: bool
    host_names: frozenset[str]
    origins: frozenset[str]

    @classmethod
    def at(
        cls, address: str, api_key: str | None, host_names: Iterable[str], origins: Iterable[str]
    ) -> "Access":
        """The rules for a server that is bound to this IP address."""
        is_loopback = ipaddress.ip_address(address).is_loopback
        machine = socket.gethostname()
        names = ["localhost", *host_names, *([] if is_loopback else [machine, f"{machine}.local"])]
        return cls(
            api_key,
            is_loopback,
            frozenset(map(_host_name, names)) - {""},
            frozenset(origin.lower().rstrip("/") for origin in origins),
        )

    def knows_host(self, host: str) -> bool:
        """Whether a Host header names this server. Other DNS names could be a rebinding attack."""
        name = _host_name(host)
        try:
            return name in self.host_names or (
                ipaddress.ip_address(name).is_loopback or not self.is_loopback
            )
        except ValueError:
            return False

    def knows_origin(self, origin: str, host: str) -> bool:
        return origin in self.origins or origin in (f"http://{host}", f"https://{host}")

    def knows_key(self, headers: Headers) -> bool:
        """Whether the key was sent, as a bearer token or in the header of Anthropic's clients."""
        if self.api_key is None:
            return True
        scheme, _, token = headers.get("authorization", "").partition(" ")
        given = [token if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")]
        return any(hmac.compare_digest(k.strip().encode(), self.api_key.encode()) for k in given)


@dataclass(frozen=True)
class Guard:
    """ASGI middleware that refuses a request by its headers, before its body is read."""

    app: ASGIApp
    access: Access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope["path"], Headers(scope=scope))
        await (refusal.response(scope["path"]) if refusal else self.app)(scope, receive, send)

    def _refusal(self, path: str, headers: Headers) -> ApiError | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not self.access.knows_host(host):
            message = "The Host header does not name this server; start it with --allow-host."
            return ApiError(403, message, code="foreign_host")
        if origin is not None and not self.access.knows_origin(origin.lower(), host):
            message = "Another site's page may not call this server; start it with --allow-origin."
            return ApiError(403, message, code="foreign_origin")
        if _OPEN_PATHS.fullmatch(path) or self.access.knows_key(headers):
            return None
        message = "The API key is missing or wrong; send it as `Authorization: Bearer KEY`."
        return ApiError(401, message, code="invalid_api_key")
