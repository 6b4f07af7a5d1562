"""Lists the entry points through which installed packages add backends and model families."""

import sys
from collections.abc import Callable
from functools import lru_cache
from importlib import metadata


@lru_cache(maxsize=1)
def _scan(search_path: tuple[str, ...]) -> Callable[..., metadata.EntryPoints]:
    """Read every installed distribution, once for all groups, and again if the path changes."""
    return metadata.entry_points().select


def entry_points(group: str) -> list[metadata.EntryPoint]:
    """The entry points of a group, in the order of their names."""
    return sorted(_scan(tuple(sys.path))(group=group), key=lambda entry: entry.name)
