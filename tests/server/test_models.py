"""Several models in one process."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

import skainet
import tiny
from server.scripted import GREETING
from tiny import fixed_reply

ENDLESS = {"prompt": "a", "n": 64, "max_tokens": 4000, "ignore_eos": True, "stream": True}


def reply(server, model):
    return server.complete("a", model).choices[0].text


@pytest.fixture(scope="module")
def three(serving, tmp_path_factory):
    """Serves the models a, b and c, which reply with their names, with room for two."""
    root = tmp_path_factory.mktemp("three")
    folders = [fixed_reply.write_model("qwen2", name * 2, root / name) for name in "abc"]
    plan = skainet.plan(folders[0], threads=1)
    cap = plan.total_bytes + plan.model_bytes * 3 // 2
    with serving(*folders, "--threads", 1, "--max-memory", cap) as server:
        yield server


def test_the_least_recently_used_model_makes_room(three):
    assert [reply(three, name) for name in "aba"] == ["aa", "bb", "aa"]
    assert three.loaded() == ["a", "b"]
    assert reply(three, "c") == "cc"
    assert three.loaded() == ["c", "a"]


def test_a_model_runs_fewer_sequences_to_stay_within_max_memory(serving):
    path = tiny.model("gemma3", "model.gguf")
    few, many = (skainet.plan(path, context=8192, max_sequences=n) for n in (1, 64))
    cap = (few.total_bytes + many.total_bytes) // 2
    with serving(path, "--threads", 1, "--context", 8192, "--max-memory", cap) as server:
        (loaded,) = server.ollama().ps().models
    assert few.model_bytes <= loaded.size <= cap - few.overhead_bytes


def test_an_empty_request_of_ollamas_loads_or_drops_a_model(three):
    assert three.ollama().generate("b").done_reason == "load"
    assert three.loaded()[0] == "b"
    assert three.ollama().chat("b", keep_alive=0).done_reason == "unload"
    assert "b" not in three.loaded()


def test_no_model_is_dropped_during_a_request(three):
    def hold(name):
        connection = three.open_request("/v1/completions", ENDLESS | {"model": name})
        assert connection.recv(12) == b"HTTP/1.1 200"
        return connection

    with hold("a"), ThreadPoolExecutor() as pool:
        assert [reply(three, name) for name in "bcb"] == ["bb", "cc", "bb"]
        with hold("b"):
            waiting = pool.submit(reply, three, "c")
            three.wait_for_active(3)
            assert set(three.loaded()) == {"a", "b"}
        assert waiting.result() == "cc"
        assert set(three.loaded()) == {"a", "c"}
    three.wait_for_active(0)


def test_many_clients_each_get_their_own_model(three):
    names = "abcabccbaacb" * 2
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(reply, [three] * len(names), names)) == [n * 2 for n in names]
    assert len(three.loaded()) == 2


def test_a_name_must_be_one_of_several(three, scripted_folders):
    assert reply(three, "B:latest") == "bb"
    for name in ("gpt-4o", str(scripted_folders["plain"]), "owner/repo"):
        with pytest.raises(openai.NotFoundError, match="one of a, b, c"):
            reply(three, name)


def test_with_no_model_named_the_downloaded_ones_are_served(serving, scripted_folders, tmp_path):
    def download(name):
        repository = tmp_path / f"models--owner--{name}"
        shutil.copytree(scripted_folders[name], repository / "snapshots" / ("0" * 40))
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text("0" * 40)

    download("effort")
    with serving(HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="1") as server:
        assert server.loaded() == []
        download("plain")
        assert reply(server, "owner/plain") == GREETING
        for spelling in ("owner/plain@main", "https://huggingface.co/owner/plain/tree/main"):
            assert reply(server, spelling) == GREETING
        assert server.loaded() == ["owner/plain"]
        assert [model.id for model in server.client.models.list()] == [
            "owner/effort",
            "owner/plain",
        ]
        with pytest.raises(openai.NotFoundError):
            reply(server, str(scripted_folders["plain"]))


def test_a_changed_file_is_reported_and_then_loaded_again(serving, tmp_path):
    folder = fixed_reply.write_model("qwen2", "old", tmp_path / "model")
    with serving(folder) as server:
        assert reply(server, "any") == "old"
        (folder / "model.safetensors").write_bytes(b"")
        with pytest.raises(openai.InternalServerError, match="changed") as caught:
            reply(server, "any")
        assert (caught.value.code, str(tmp_path) in str(caught.value)) == ("model_changed", False)
        with pytest.raises(openai.InternalServerError, match=r"model\.safetensors"):
            reply(server, "any")
        fixed_reply.write_model("qwen2", "new", folder)
        assert reply(server, "any") == "new"
