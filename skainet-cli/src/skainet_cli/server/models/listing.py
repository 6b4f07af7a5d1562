"""Lists the models that may be served: those that were named, or those in the hub's cache."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import skainet
from skainet_cli.terminal import one_line

_FOR_ANY_MODEL = {"backend", "threads", "quantize"}
"""The options of `load` that encoders take when they are served beside models that generate."""


@dataclass(frozen=True)
class Entry:
    """A model that may be served, whether it is loaded or not."""

    name: str
    path: Path
    task: str
    options: Mapping[str, Any]
    """Those of `skainet.load`."""
    context: int
    nbytes: int
    modified: float
    format: str
    family: str
    n_parameters: int
    encoding: str
    has_vision: bool


def named_entries(
    sources: Sequence[str], names: Sequence[str], options: Mapping[str, Any]
) -> list[Entry]:
    """Check each source, and fetch it if need be. `names` go to the first ones."""
    infos = [skainet.inspect(source, convert=True) for source in sources]
    names = [*names, *_public_names(sources)[len(names) :]]
    if len(set(map(normalized_name, names))) != len(sources):
        raise skainet.ArgumentError("Each model needs a name of its own; give one --name each.")
    any_generates = any(info.task == "generate" for info in infos)
    return [
        _entry(name, info, _options_for(info.task, options) if any_generates else options)
        for name, info in zip(names, infos, strict=False)
    ]


def cached_entries(options: Mapping[str, Any]) -> list[Entry]:
    """An entry for each model that `skainet list` shows."""
    shared = Entry.__annotations__.keys() - {"options", "context"}
    return [
        Entry(
            options=(own := _options_for(model.task, options)),
            context=own.get("context", model.trained_context),
            **{name: getattr(model, name) for name in shared},
        )
        for model in skainet.list_models()
    ]


def normalized_name(name: str) -> str:
    """A model's name in lower case, without what Ollama's clients add to it."""
    return name.lower().removeprefix("hf.co/").removesuffix(":latest")


def _options_for(task: str | None, options: Mapping[str, Any]) -> Mapping[str, Any]:
    if task == "generate":
        return options
    return {name: value for name, value in options.items() if name in _FOR_ANY_MODEL}


def _entry(name: str, info: skainet.ModelInfo, options: Mapping[str, Any]) -> Entry:
    if info.unsupported:
        raise skainet.UnsupportedModelError(info.unsupported)
    path = Path(info.path).absolute()
    n_values: Counter[str] = Counter()
    for tensor in info.tensors:
        n_values[tensor.encoding] += math.prod(tensor.shape)
    return Entry(
        name=name,
        path=path,
        task=str(info.task),
        options=options,
        context=skainet.plan(path, **options).context,  # which refuses what cannot be run
        nbytes=info.nbytes,
        modified=path.stat().st_mtime,
        format=info.format,
        family=info.architecture,
        n_parameters=info.n_parameters,
        encoding=n_values.most_common(1)[0][0],
        has_vision=info.has_vision or "projector" in options,
    )


def _public_names(sources: Sequence[str]) -> list[str]:
    """The names that clients see. They have a model's folder only where two files have one name."""

    def name_of(source: str, n_parts: int) -> str:
        path = Path(source).expanduser()
        return one_line("/".join(path.absolute().parts[-n_parts:]) if path.exists() else source)

    counts = Counter(name_of(source, 1) for source in sources)
    return [name_of(source, 1 + (counts[name_of(source, 1)] > 1)) for source in sources]
