"""Long lists are tokenized while they run, and brief ones run on the caller's thread."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import skainet
from skainet.engine import pipeline
from skainet.runtime.program import Program

TEXTS = [f"Text number {n} " + "is long " * (n % 9) for n in range(90)]


@pytest.fixture
def embedder(load, monkeypatch):
    monkeypatch.setattr(pipeline, "_FIRST_BATCH", 600)
    monkeypatch.setattr(pipeline, "_LARGEST_BATCH", 2400)
    return load("sentence-transformers/all-MiniLM-L6-v2", quantize="Q8_0")


def before_each_step(monkeypatch, action):
    run = Program.run
    monkeypatch.setattr(Program, "run", lambda *call: (action(), run(*call))[1])


def test_batches_give_the_vectors_of_single_texts_from_many_threads(embedder):
    reports = []
    with ThreadPoolExecutor(4) as pool:
        singles = pool.map(embedder.embed, TEXTS)
        vectors = embedder.embed(TEXTS, progress=lambda *counts: reports.append(counts))
        np.testing.assert_array_equal(vectors, np.concatenate(list(singles)))
    assert reports == [(n, 90) for n in range(1, 91)]


def test_one_batch_is_tokenized_ahead_of_the_one_that_runs(embedder, monkeypatch):
    encode, second_batch, sizes, seen = embedder.tokenizer.encode_each, threading.Event(), [], []

    def watched(texts):
        sizes.append(len(texts))
        if len(sizes) == 2:
            second_batch.set()
        return encode(texts)

    monkeypatch.setattr(embedder.tokenizer, "encode_each", watched)
    before_each_step(monkeypatch, lambda: seen.append((second_batch.wait(5), len(sizes))))
    embedder.embed(TEXTS)
    assert seen[0] == (True, 2)
    assert len(sizes) > 3


def test_a_late_text_that_is_too_long_is_named(embedder):
    with pytest.raises(skainet.ContextLengthError, match="Text 91 ") as caught:
        embedder.embed([*TEXTS, "word " * 600])
    assert caught.value.index == 90


def test_a_query_runs_on_its_callers_thread_and_may_be_interrupted(embedder, monkeypatch):
    expected, threads = embedder.embed("A cat."), []

    def interrupt():
        threads.append(threading.current_thread())
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before_each_step(patch, interrupt)
        embedder.embed("A cat.")
    assert threads == [threading.current_thread()]
    np.testing.assert_array_equal(embedder.embed("A cat."), expected)


@pytest.mark.parametrize("closer", ["another thread", "a signal handler"])
def test_closing_during_a_query_ends_it(embedder, monkeypatch, closer):
    thread = threading.Thread(target=embedder.close)

    def close_elsewhere():
        thread.start()
        thread.join(0.1)
        assert thread.is_alive()  # it must not free the program under the step

    before_each_step(monkeypatch, close_elsewhere if closer == "another thread" else embedder.close)
    with pytest.raises(skainet.ClosedError):
        embedder.embed("A cat.")
