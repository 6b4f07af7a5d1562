"""What a shell offers to complete a model's name."""

from pathlib import Path

import click
from click.shell_completion import CompletionItem

import skainet


def cached_models(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    names = (model.name for model in skainet.list_models())
    return [CompletionItem(name) for name in names if name.startswith(typed)]


def models(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    """Cached models and files. A shell takes either our words or its own files, never both."""
    cached = cached_models(context, parameter, typed)
    if not cached:
        return [CompletionItem(typed, type="file")]
    here = sorted(path.name for path in Path().iterdir() if not path.name.startswith("."))
    return cached + [CompletionItem(name) for name in here if name.startswith(typed)]
