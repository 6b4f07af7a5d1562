"""The optional dependencies of commands."""

import contextlib
from collections.abc import Iterator

import click


@contextlib.contextmanager
def needing_extra(name: str) -> Iterator[None]:
    """Around the imports that only work with this extra installed."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise click.ClickException(
            f"This needs the package {error.name}; install the extra `{name}`, from the "
            f'repository with: pip install "./skainet-cli[{name}]"'
        ) from None
