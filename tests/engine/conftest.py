import contextlib
import json
import shutil
import threading

import numpy as np
import pytest

import needs
import skainet
import tiny
from skainet.engine.speculation.model_drafter import ModelDrafter
from skainet.engine.speculation.step_costs import StepCosts
from skainet.runtime.program import Program
from tiny import chat

MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]


@pytest.fixture
def load(native):
    """Loads a tiny model by its name, or any path, and closes it after the test."""
    with contextlib.ExitStack() as models:

        def load(source="llama", **options):
            if isinstance(source, str):
                source = tiny.model(source, "model.gguf")
            return models.enter_context(skainet.load(source, **{"backend": native, **options}))

        yield load


@pytest.fixture
def model(load):
    return load()


@pytest.fixture(params=["llama", "gemma3", "qwen35"])
def cache_kind(request):
    """A tiny model for each kind of cache in turn: full, window and recurrent."""
    return request.param


@pytest.fixture
def ids():
    """Gives `count` ordinary token ids; other seeds give other first tokens."""

    def make(count, seed=0):
        return [10 + seed, *np.random.default_rng(seed).integers(10, 340, count - 1).tolist()]

    return make


class Steps:
    """Watches the steps of every model, and can hold them back."""

    def __init__(self):
        self.rows = []  # for each step, the number of rows of each of its sequences
        self.broken_off = 0
        self.hold_at = None
        self.reached, self.released = threading.Event(), threading.Event()

    @property
    def n_rows(self):
        return sum(map(sum, self.rows))

    def hold(self, after=0):
        """Stop inside the step that follows `after` more."""
        self.hold_at = len(self.rows) + after
        self.reached.clear()
        self.released.clear()

    def wait(self):
        assert self.reached.wait(30)

    def release(self):
        self.released.set()


@pytest.fixture
def steps(monkeypatch, load):
    watcher, run = Steps(), Program.run

    def watched(program, segments):
        is_held = len(watcher.rows) == watcher.hold_at
        watcher.rows.append([len(segment.tokens) for segment in segments])
        if is_held:
            watcher.reached.set()
            watcher.released.wait(30)
        is_whole = run(program, segments)
        watcher.broken_off += not is_whole
        return is_whole

    monkeypatch.setattr(Program, "run", watched)
    yield watcher
    watcher.release()


@pytest.fixture
def fixed_costs(monkeypatch):
    """No clock: steps cost what the prior says, and a draft model's a twentieth of one."""

    def observe(costs, rows, seconds):
        costs.unit_seconds = 1.0

    monkeypatch.setattr(StepCosts, "observe", observe)
    monkeypatch.setattr(ModelDrafter, "step_seconds", 0.05)


@pytest.fixture
def cheap_drafts(fixed_costs, monkeypatch):
    """Rows cost next to nothing, so all is tried; and a short head makes a draft model err."""
    monkeypatch.setattr(StepCosts, "__call__", lambda _, rows: 1 + rows / 1000)
    monkeypatch.setattr("skainet.graph.shortlist.SHORTLIST_ROWS", 256)


@pytest.fixture
def edited(tmp_path):
    """Copies a tiny model's SafeTensors folder, with `change` applied to its dict of tensors."""
    safetensors = needs.module("safetensors.numpy")

    def make(name, change=None):
        folder = tmp_path / name
        source = tiny.model(name, "hf")
        shutil.copytree(source, folder)
        if change:
            tensors = {
                k: v.copy() for k, v in safetensors.load_file(source / "model.safetensors").items()
            }
            change(tensors)
            safetensors.save_file(tensors, folder / "model.safetensors")
        return folder

    return make


@pytest.fixture
def chat_model(edited, load):
    """Loads a tiny model of the Qwen kind with a template, given by name, and its markers."""
    tokenizers = needs.module("tokenizers")
    n_added = 32

    def widen(tensors):
        for name in {"model.embed_tokens.weight", "lm_head.weight"} & tensors.keys():
            tensors[name] = np.concatenate([tensors[name], tensors[name][:n_added] / 2])

    def make(name="qwen3", template="qwen3", **options):
        folder = edited(name, widen)
        config = json.loads((folder / "config.json").read_text())
        config["vocab_size"] += n_added
        (folder / "config.json").write_text(json.dumps(config))
        tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.add_special_tokens(["<|im_start|>"])
        tokenizer.add_tokens(MARKERS)
        tokenizer.save(str(folder / "tokenizer.json"))
        (folder / "chat_template.jinja").write_text(chat.template(template), encoding="utf-8")
        return load(folder, **options)

    return make
