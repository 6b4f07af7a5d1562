import contextlib
import signal
from functools import partial

import pytest

import needs
import skainet
from tiny import fixed_reply


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and so would the commands that the tests start."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def native():
    """The name of the batch-invariant backend, for tests that need the same bits on every route."""
    if "native" not in skainet.registry().available_names():
        needs.missing("the backend native")
    return "native"


@pytest.fixture(scope="session")
def real_model(native):
    """SmolLM2-135M-Instruct, shared by all tests; do not close it."""
    with needs.model(needs.REAL_MODEL, backend=native) as model:
        yield model


@pytest.fixture(scope="session")
def seeing_model(native):
    """The name of SmolVLM, once it has been downloaded."""
    with needs.downloading(needs.SEEING_MODEL):
        skainet.pull(needs.SEEING_MODEL)
    return needs.SEEING_MODEL


@pytest.fixture
def replying(tmp_path_factory):
    """Loads a model that has a template, given by name or as source, and one reply to anything."""
    with contextlib.ExitStack() as models:

        def load(template, reply="Hello", **options):
            folder = fixed_reply.write_model(template, reply, tmp_path_factory.mktemp("fixed"))
            return models.enter_context(skainet.load(folder, **options))

        yield load


@pytest.fixture
def record_tokenizing(monkeypatch):
    """Gives a list that from then on collects each text which is tokenized, alone or in a batch."""
    tokenizer, texts = skainet.Tokenizer, []
    encode_parts, batch_encoder = tokenizer.encode_parts, tokenizer.batch_encoder

    def record(encode, parts, **options):
        texts.extend(part for part in parts if isinstance(part, str))
        return encode(parts, **options)

    def alone(self, parts, **options):
        return record(partial(encode_parts, self), parts, **options)

    def start():
        monkeypatch.setattr(tokenizer, "encode_parts", alone)
        monkeypatch.setattr(tokenizer, "batch_encoder", lambda t: partial(record, batch_encoder(t)))
        return texts

    return start
