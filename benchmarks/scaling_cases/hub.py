"""A hub's cache and a hub of our own, so that the user's downloads stay as they are."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from unittest.mock import patch

from huggingface_hub import constants

from formats.mock_hub import MockHub, disconnect


def write_cache(cache: Path, model: Path, n_copies: int) -> Path:
    """Fill a cache with copies of a model's folder, named owner/model0 and so on."""
    for number in range(n_copies):
        root, commit = cache / f"models--owner--model{number}", f"{number:040x}"
        shutil.copytree(model, root / "snapshots" / commit)
        (root / "refs").mkdir()
        (root / "refs" / "main").write_text(commit)
    return cache


def using_cache(cache: Path) -> AbstractContextManager[object]:
    return patch.object(constants, "HF_HUB_CACHE", str(cache))


@contextmanager
def publishing(model: Path, cache: Path) -> Iterator[None]:
    """Meanwhile, the hub is a local server that has this folder as owner/model."""
    hub = MockHub()
    hub.publish(model)
    threading.Thread(target=hub.serve_forever, args=(0.001,)).start()
    settings = {
        "ENDPOINT": hub.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }
    try:
        with using_cache(cache), patch.multiple(constants, **settings):
            yield
    finally:
        disconnect(hub)
