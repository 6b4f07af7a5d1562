"""What the release's own code writes opens whole: conversions, batch results and downloads."""

import json
import shutil
import threading

import numpy as np
import pytest
from huggingface_hub import constants

import needs
import skainet
import tiny
from formats.mock_hub import REPO, MockHub, disconnect
from jobs.running import invoke, records_in
from tiny import towers

pytestmark = [pytest.mark.toolchain, pytest.mark.usefixtures("native")]

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
TEXT = "Ünïcode,  two spaces and 1234.\n"
CONVERT = """
import json, sys, skainet
for source, out, quantize in json.loads(sys.argv[1]):
    skainet.convert(source, out, quantize=quantize)
"""


@pytest.fixture
def released_convert(released_python):
    """Converts each (source, out, quantize) in one process."""
    return lambda jobs: released_python("-c", CONVERT, json.dumps(jobs, default=str))


def logits(source, ids, **options):
    with skainet.load(source, threads=1, **options) as model:
        return model.logits(ids.tolist())


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def test_each_family_converted_gives_the_logits_of_transformers(released_convert, tmp_path):
    jobs = [(tiny.model(name, "hf"), tmp_path / f"{name}.gguf", None) for name in tiny.MODELS]
    released_convert(jobs)
    for source, out, _ in jobs:
        expected = np.load(source.with_name("expected.npz"))
        assert relative_error(logits(out, expected["ids"]), expected["logits"]) < 0.01, out.name
        ids, expected_ids = (skainet.load_tokenizer(each).encode(TEXT) for each in (out, source))
        assert ids == expected_ids, out.name


def test_each_encoding_opens_and_can_be_converted_over(released_convert, tmp_path):
    source, ids = tiny.model("llama", "hf"), np.arange(3, 30)
    types = ("F16", "BF16", "Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0")
    jobs = [(source, tmp_path / f"{name}.gguf", name) for name in types]
    released_convert(jobs)
    exact = logits(source, ids)
    for _, out, name in jobs:
        loaded_so = relative_error(logits(source, ids, quantize=name), exact)
        assert relative_error(logits(out, ids), exact) < 2 * loaded_so + 0.001, name
        skainet.convert(source, out, quantize="Q8_0")


def test_converted_real_models_chat_and_embed(released_convert, real_model, tmp_path):
    chat, embedder = tmp_path / "chat.gguf", tmp_path / "embedder.gguf"
    released_convert([(needs.REAL_MODEL, chat, None), (EMBEDDER, embedder, None)])
    with skainet.load(chat) as model:
        answers = [m.chat(TEXT, temperature=0, max_tokens=12).text for m in (model, real_model)]
    assert answers[0] == answers[1]
    with skainet.load(embedder) as converted, skainet.load(EMBEDDER) as source:
        assert converted.context_length == source.context_length
        np.testing.assert_allclose(converted.embed(TEXT), source.embed(TEXT), atol=1e-4)


def test_batch_results_resume(released_python, tmp_path):
    model, source, out = tiny.model("llama", "model.gguf"), tmp_path / "in", tmp_path / "out"
    lines = [{"prompt": f"story {i}", "id": i, "topic": "art", "top_k": 5} for i in range(4)]
    source.write_text("\n".join(map(json.dumps, lines)))
    arguments = (model, source, out, "-n3", "--seed=7")
    released_python("-m", "skainet_cli", "batch", *arguments)
    *finished, last = out.read_bytes().splitlines(keepends=True)
    out.write_bytes(b"".join(finished) + last[:20])
    assert "3 of 4" in invoke(*arguments)
    assert out.read_bytes().startswith(b"".join(finished))
    assert records_in(out)[3]["text"] == json.loads(last)["text"]


@pytest.fixture
def released_download(released_python, tmp_path, monkeypatch):
    """Has the release download a folder from a mock hub, and leaves today's code offline."""

    def download(folder, name):
        hub, cache = MockHub(), str(tmp_path / "cache")
        hub.publish(folder)
        threading.Thread(target=hub.serve_forever, args=(0.01,)).start()
        try:
            program = f"import skainet; skainet.load({name!r})"
            variables = {"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
            released_python("-c", program, HF_ENDPOINT=hub.url, HF_HUB_CACHE=cache, **variables)
        finally:
            disconnect(hub)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", cache)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        assert [model.name for model in skainet.list_models()] == [name]

    return download


def test_a_download_without_its_processor_files_opens_offline(released_download):
    folder, ids = towers.model("gemma3")[0], np.arange(3, 30)
    released_download(folder, REPO)
    np.testing.assert_array_equal(logits(REPO, ids), logits(folder, ids))
    with skainet.load(REPO) as model, pytest.raises(skainet.SourceError, match="preprocessor"):
        model.chat(towers.conversation(), max_tokens=1)


def test_a_gguf_download_without_its_projector_opens_offline(released_download, tmp_path):
    folder, ids = tmp_path / "published", np.arange(3, 30)
    folder.mkdir()
    file = skainet.convert(towers.model("gemma3")[0], folder / "m-Q8_0.gguf", quantize="Q8_0")
    released_download(folder, f"{REPO}:Q8_0")
    np.testing.assert_array_equal(logits(f"{REPO}:Q8_0", ids), logits(file, ids))


def test_an_embedder_without_its_prompts_file_opens_offline(released_download, tmp_path):
    folder = shutil.copytree(skainet.pull(EMBEDDER).path, tmp_path / "published")
    assert (folder / "config_sentence_transformers.json").exists()
    released_download(folder, REPO)
    with skainet.load(REPO) as downloaded, skainet.load(folder) as source:
        np.testing.assert_array_equal(downloaded.embed(TEXT), source.embed(TEXT))
