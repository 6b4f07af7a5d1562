import contextlib
import threading

import pytest

import skainet
from skainet.runtime.program import Program
from tiny import idefics3


@pytest.fixture
def load(native):
    """Loads the tiny SmolVLM, or another model, and closes it after the test."""
    with contextlib.ExitStack() as models:

        def load(source=None, **options):
            source = source or idefics3.model()[0]
            return models.enter_context(skainet.load(source, backend=native, **options))

        yield load


@pytest.fixture
def model(load):
    return load()


class Looks:
    """Counts the tiles that towers begin, and can hold the next one back."""

    def __init__(self):
        self.n_tiles = self.n_broken_off = 0
        self.reached, self.released = threading.Event(), threading.Event()
        self.released.set()


@pytest.fixture
def looks(monkeypatch, load):
    watcher, run = Looks(), Program.run_in_pieces

    def watched(program, segments):
        watcher.n_tiles += "patches" in program.inputs
        watcher.reached.set()
        assert watcher.released.wait(30)
        for is_whole in run(program, segments):
            watcher.n_broken_off += not is_whole
            yield is_whole

    monkeypatch.setattr(Program, "run_in_pieces", watched)
    yield watcher
    watcher.released.set()
