"""Finished responses, kept in memory for later requests to refer to."""

import json
import threading
from collections import OrderedDict

from skainet_cli.server.wire import Json, encode

MAX_BYTES = 256 << 20
MAX_ENTRIES = 1000


class ResponseStore:
    """JSON objects by id. When it is full, the least recently used go. Threads may share it."""

    def __init__(self) -> None:
        self._texts: OrderedDict[str, str] = OrderedDict()
        self._nbytes = 0
        self._lock = threading.RLock()

    def put(self, key: str, value: Json) -> None:
        if len(text := encode(value)) > MAX_BYTES:
            return  # it would push out all the others, and then itself
        with self._lock:
            self._texts[key] = text
            self._nbytes += len(text)
            while self._nbytes > MAX_BYTES or len(self._texts) > MAX_ENTRIES:
                self.remove(next(iter(self._texts)))

    def get(self, key: str) -> Json | None:
        with self._lock:
            if (text := self._texts.get(key)) is None:
                return None
            self._texts.move_to_end(key)
        value: Json = json.loads(text)
        return value

    def remove(self, key: str) -> None:
        with self._lock:
            self._nbytes -= len(self._texts.pop(key, ""))
