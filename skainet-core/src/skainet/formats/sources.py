"""From what a user names to an open checkpoint: finding the files and telling their format."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from skainet.errors import ArgumentError, ModelFileError, SourceError
from skainet.formats import safetensors_reading, vocabulary
from skainet.formats.checkpoint import Checkpoint
from skainet.formats.files import map_file, names_in, quoted, reading
from skainet.formats.gguf.header import MAGIC
from skainet.formats.gguf.names import model_names
from skainet.formats.gguf.reading import open_gguf, read_gguf_vocabulary
from skainet.formats.hub.fetching import Check, fetch
from skainet.formats.hub.names import parse_name
from skainet.formats.hub.selection import Request, has_tokenizer
from skainet.formats.llama2c.reading import open_llama2c
from skainet.formats.safetensors_reading import open_safetensors

Source = str | os.PathLike[str]

# Control characters, and the surrogates that do not stand for a byte of a file's name.
_NOT_IN_PATHS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udc7f\udd00-\udfff]")
_OPENERS = {".gguf": open_gguf, safetensors_reading.SUFFIX: open_safetensors, ".bin": open_llama2c}


def open_checkpoint(
    source: Source, check: Check | None = None, *, with_head: bool = True
) -> Checkpoint:
    """Maps a model's files, downloading them first if the source is a hub id. Reads no weights.

    Before weights are downloaded, `check` is shown the model's config or header, and may raise.
    `with_head`, a download includes the model's prediction head.
    """
    path = locate(source, weights=True, check=check, with_head=with_head)
    with reading(path):
        path = _model_in(path) if path.is_dir() else path
        return _opener(path)(path)


def open_vocabulary(source: Source) -> vocabulary.Vocabulary:
    """A model's tokenizer, from as few of its files as can give it."""
    path = locate(source, weights=False)
    with reading(path):
        if path.name in vocabulary.DEFINITION_FILES:
            return vocabulary.from_folder(path.parent)
        if path.is_dir() and not has_tokenizer(names_in(path)):
            path = _model_in(path)
        opener = _opener(path)
        if opener is open_safetensors:
            return vocabulary.from_folder(path if path.is_dir() else path.parent)
        return read_gguf_vocabulary(path) if opener is open_gguf else opener(path).read_vocabulary()


def local_path(name: Source) -> Path:
    """An absolute path from what a user typed, with ~ expanded."""
    text = os.fspath(name) if isinstance(name, os.PathLike) else name
    if not isinstance(text, str) or not text.strip() or _NOT_IN_PATHS.search(text):
        raise ArgumentError(f"{quoted(name)} is not a path or the name of a model.")
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 - Path's fails on "~draft"


def locate(
    source: Source,
    *,
    weights: bool,
    check: Check | None = None,
    with_head: bool = False,
    kind: type[Request] = Request,
) -> Path:
    """The path of a source, which is downloaded if it is a name on the hub.

    What exists on disk comes first. Only a string that is no mistyped path is a hub id. `kind`
    chooses the files to download.
    """
    path = local_path(source)
    with reading(path):
        if path.exists() or path.is_symlink():
            return path
    request = parse_name(source, weights=weights) if isinstance(source, str) else None
    if request is None or _is_mistyped_path(str(source), request):
        raise SourceError(
            f"{source} does not exist: no such file or folder was found (a model on the hub is "
            "named owner/repo or owner/repo:Q4_K_M)."
        )
    return fetch(kind(**vars(request)), check=check, with_head=with_head)


def _is_mistyped_path(source: str, request: Request) -> bool:
    """Whether a name is that of a model's file in one folder, or under a folder that is here."""
    if source == request.repo:
        return Path(source).suffix.lower() in _OPENERS
    return source == f"{request.repo}/{request.file}" and Path(request.repo).parent.is_dir()


def _model_in(folder: Path) -> Path:
    """The folder itself if it is a SafeTensors model, or else the only GGUF model in it."""
    names = names_in(folder)
    if safetensors_reading.INDEX in names or any(
        name.lower().endswith(safetensors_reading.SUFFIX) for name in names
    ):
        return folder
    models = model_names(names)
    if len(models) == 1:
        return folder / models[0]
    if models:
        raise SourceError(f"{folder} holds several models; name one of: {', '.join(models)}.")
    if any(name.startswith("pytorch_model") for name in names):
        raise ModelFileError(
            f"{folder} has PyTorch weights, which cannot be read; save them as SafeTensors."
        )
    if not names:
        raise ModelFileError(f"{folder} is an empty folder, with no model in it.")
    raise ModelFileError(
        f"{folder} holds no model: it is missing {safetensors_reading.WEIGHTS} or a .gguf file."
    )


def _opener(path: Path) -> Callable[[Path], Checkpoint]:
    """GGUF is known by its magic under any name, as in Ollama's store; the others have none."""
    if path.is_dir():
        return open_safetensors
    with map_file(path) as mapping:
        if mapping[:4] == MAGIC:
            return open_gguf
    if opener := _OPENERS.get(path.suffix.lower()):
        return opener
    raise ModelFileError(
        f"{path} is not a model; name a GGUF file, a SafeTensors folder or a llama2.c .bin file."
    )
