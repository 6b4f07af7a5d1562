"""The models that the cases run on. Each is made and loaded on first use."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

import skainet
from scaling_cases import hub, inputs
from support.scripted import scripted
from tiny import chat, fixed_reply, idefics3

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
LONG_TOKEN = "Some words of a long reply, " * 3 + "and sixteen more"
"""One token of the tiny model, so that few steps write a long reply."""
_TEMPLATE = chat.template("qwen3") + "{# <|fim_prefix|><|fim_suffix|><|fim_middle|> #}"
_REPLIES = {
    "text": ("", ""),
    "reasoning": ("<think>\n", "\n</think>\n\nYes."),
    "a call": ('<tool_call>\n{"name": "tool0", "arguments": {"text": "', '"}}\n</tool_call>'),
}
REPLY_KINDS = tuple(_REPLIES)


class Models(ExitStack):
    """Owns the models, and a folder for whatever the cases write."""

    def __init__(self, small: Path, large: Path) -> None:
        super().__init__()
        self.files = {round(path.stat().st_size / 1e6): path for path in (small, large)}
        """The two real models, by their sizes in MB."""
        self._small = small
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder))

    def load(self, source: Path, **options: Any) -> skainet.Model:
        return self.enter_context(skainet.load(source, **options))

    @cached_property
    def real(self) -> skainet.Model:
        return self.load(self._small)

    @cached_property
    def tiny(self) -> skainet.Model:
        """It answers everything with `LONG_TOKEN`, and has a token for each byte."""
        return self.load(self.tiny_folder, threads=1)

    @cached_property
    def embedder(self) -> skainet.Model:
        return self.load(self.embedder_folder, threads=1)

    @cached_property
    def reranker(self) -> skainet.Model:
        return self.load(self.reranker_folder, threads=1)

    @cached_property
    def seeing(self) -> skainet.Model:
        return self.load(idefics3.model()[0], threads=1)

    @cached_property
    def tiny_folder(self) -> Path:
        return self.with_template(_TEMPLATE)

    @cached_property
    def embedder_folder(self) -> Path:
        return self._narrowed(EMBEDDER)

    @cached_property
    def reranker_folder(self) -> Path:
        return self._narrowed(RERANKER)

    def hub_cache(self, n_models: int) -> Path:
        return hub.write_cache(self.new_folder(), self.tiny_folder, n_models)

    def with_template(self, template: str) -> Path:
        return fixed_reply.write_model(template, LONG_TOKEN, self.new_folder())

    def random(self, n_layers: int = 1, width: int = 32, n_vocab: int = 512) -> Path:
        """The folder of a model like the tiny one, of these sizes and with random weights."""
        folder, rng = self.with_template(_TEMPLATE), np.random.default_rng(0)

        def grow(name: str, weight: np.ndarray) -> dict[str, np.ndarray]:
            shape = [width if size == fixed_reply.WIDTH else n_vocab for size in weight.shape]
            names = sorted({name.replace(".0.", f".{layer}.") for layer in range(n_layers)})
            return {each: rng.standard_normal(shape, np.float32) / 2 for each in names}

        _rewrite(folder, grow, width, num_hidden_layers=n_layers, vocab_size=n_vocab)
        return folder

    def _narrowed(self, name: str) -> Path:
        """A copy of a real encoder, cut down to one narrow layer."""
        folder, width = self.new_folder(), 32
        source = skainet.inspect(name).path
        shutil.copytree(source, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)

        def cut(name: str, weight: np.ndarray) -> dict[str, np.ndarray]:
            kept = tuple(slice(width if size in (384, 1536) else None) for size in weight.shape)
            return {} if ".layer." in name and ".0." not in name else {name: weight[kept].copy()}

        _rewrite(folder, cut, width, num_hidden_layers=1, num_attention_heads=1)
        return folder


def _rewrite(
    folder: Path, change: Callable[[str, np.ndarray], dict], width: int, **settings: int
) -> None:
    """Replace each tensor of a model with those that `change` makes of it."""
    weights, config = folder / "model.safetensors", folder / "config.json"
    changed = [change(*each) for each in load_file(weights).items()]
    save_file({name: weight for each in changed for name, weight in each.items()}, weights)
    settings |= {"hidden_size": width, "intermediate_size": width}
    config.write_text(json.dumps(json.loads(config.read_bytes()) | settings))


@contextmanager
def replying(kind: str, n_tokens: int) -> Iterator[list[dict] | None]:
    """Meanwhile, the tiny model writes a long reply of this kind. Gives the tools that it needs."""
    start, end = (text.encode() for text in _REPLIES[kind])
    with scripted([*start, *[fixed_reply.REPLY] * n_tokens, *end, fixed_reply.EOS]):
        yield inputs.tools(1) if kind == "a call" else None
