"""A real embedding model against sentence-transformers."""

import threading

import numpy as np
import pytest

import needs
import skainet
from skainet.engine.stepper import Stepper

NAME = "sentence-transformers/all-MiniLM-L6-v2"
LONG = "The tide comes in twice a day, and goes out again. " * 60
TEXTS = ["", "Hi", "Ünïcödé and 漢字!", *(LONG[:length] for length in range(10, 1000, 97))]


@pytest.fixture(scope="module")
def encoder(native):
    with needs.model(NAME, backend=native) as model:
        yield model


def test_vectors_match_sentence_transformers(encoder):
    peer = needs.module("sentence_transformers").SentenceTransformer(NAME, device="cpu")
    texts = [*TEXTS, LONG]
    ours = encoder.embed(texts, truncate=True)
    assert ours.dtype == np.float32
    assert np.linalg.norm(ours, axis=1) == pytest.approx(1, abs=1e-5)
    assert (ours * peer.encode(texts)).sum(axis=1).min() >= 0.9999


def test_a_batch_has_no_padding_and_equals_single_texts(encoder, steps):
    texts = TEXTS + ["word"] * 100
    batch = encoder.embed(texts)
    assert steps.n_rows == sum(len(encoder.tokenizer.encode(text)) for text in texts)
    assert len(steps.rows) <= 6
    assert np.array_equal(batch[:14], np.concatenate([encoder.embed(text) for text in texts[:14]]))
    assert encoder.embed([]).shape == (0, batch.shape[1])


def test_an_overlong_text_is_an_error(encoder):
    with pytest.raises(skainet.ContextLengthError, match=r"Text 2 has \d+ tokens.* 256 "):
        encoder.embed(["Hi", LONG])


def test_an_encoder_does_not_generate(encoder):
    assert encoder.is_encoder
    with pytest.raises(skainet.ArgumentError, match="embedding model"):
        encoder.generate("Hi")


def test_a_context_beyond_the_table_of_positions_is_refused(encoder):
    assert encoder.name == NAME
    assert NAME in repr(encoder)
    with pytest.raises(skainet.ArgumentError, match="513 is more than the 512"):
        skainet.load(NAME, context=513)


def test_a_short_call_waits_a_few_steps_beside_many_texts(encoder, steps, monkeypatch):
    steps.hold()
    many = threading.Thread(target=encoder.embed, args=(["word " * 254] * 24,))
    many.start()
    steps.wait()
    submit = Stepper.submit
    monkeypatch.setattr(Stepper, "submit", lambda *call: (submit(*call), steps.release()))
    encoder.embed("Hi")
    many.join()
    assert len(steps.rows) > 4
    assert any(len(encoder.tokenizer.encode("Hi")) in step for step in steps.rows[:3])
