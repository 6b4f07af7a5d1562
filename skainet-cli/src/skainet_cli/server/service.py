"""What all requests share."""

import time
from collections.abc import Mapping
from typing import Any

import psutil

import skainet
from skainet_cli.server.metrics import Metrics
from skainet_cli.server.wire import Json


class Service:
    """The one model that is served, whatever name a request gives."""

    def __init__(self, model: skainet.Model, name: str, defaults: Mapping[str, Any]) -> None:
        self.model, self.name, self.defaults = model, name, defaults
        self.metrics = Metrics()
        self._started = int(time.time())
        if defaults:
            model.generate_batch([], **defaults)  # a wrong one fails now, not in every request

    def card(self) -> Json:
        """The entry of /v1/models."""
        return {
            "id": self.name,
            "object": "model",
            "created": self._started,
            "owned_by": "skainet",
            "context_length": self.model.context_length,
        }

    def status(self) -> Json:
        """What the chat page shows."""
        return {
            "model": self.name,
            "backend": self.model.backend,
            "threads": self.model.threads,
            "resident_bytes": psutil.Process().memory_info().rss,
        }
