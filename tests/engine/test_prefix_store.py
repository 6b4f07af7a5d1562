"""Prefixes on disk: what a later process reuses, and what may go wrong with the folder."""

import errno
import json
import logging
import os
import shutil
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

import skainet
import tiny
from skainet.engine.prompt import EmbeddingSpan, Prompt
from skainet.runtime.caches import layout
from skainet.runtime.store import folder as folder_module
from skainet.runtime.store.folder import EntryFolder
from skainet.runtime.store.names import EntryNames
from tiny import heads, towers

OPTIONS = {"max_tokens": 8, "temperature": 1.0, "seed": 1, "ignore_eos": True, "logprobs": 0}
posix = pytest.mark.skipif(os.name != "posix", reason="needs modes and signals")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def ask(load, store):
    """Answers a prompt with a model of its own, as a new process would."""

    def ask(source, prompt, cache_salt=None, **options):
        with load(source, **{"prefix_store": store, "context": 1024, **options}) as model:
            return model.generate(prompt, cache_salt=cache_salt, **OPTIONS)

    return ask


def entries(store):
    return sorted(store.glob("*/*.entry"))


def size(store):
    return sum(path.stat().st_size for path in store.glob("*/*"))


def flip_a_bit(path):
    """Change one weight, and leave the file's time as it was."""
    before, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 16 * 8] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_new_model_reads_only_the_last_token(ask, cache_kind, ids, steps):
    cold = ask(cache_kind, ids(300), prefix_store=None)
    first = ask(cache_kind, ids(300))
    steps.rows.clear()
    second = ask(cache_kind, ids(300))
    assert (first.usage.cached_tokens, second.usage.cached_tokens) == (0, 299)
    assert steps.rows[0] == [1]
    assert cold.logprobs == first.logprobs == second.logprobs


@pytest.mark.parametrize(("n_shared", "n_own", "least"), [(600, 20, 570), (300, 600, 256)])
def test_a_shared_system_prompt_is_enough(ask, cache_kind, ids, n_shared, n_own, least):
    ask(cache_kind, ids(n_shared) + ids(n_own, 1))
    prompt = ids(n_shared) + ids(n_own, 2)
    second = ask(cache_kind, prompt)
    assert least <= second.usage.cached_tokens <= n_shared
    assert second.logprobs == ask(cache_kind, prompt, prefix_store=None).logprobs
    third = ask(cache_kind, ids(n_shared) + ids(n_own, 3))
    assert third.usage.cached_tokens >= n_shared // 32 * 32


def test_a_restored_prefix_may_evict_the_shorter_one_that_it_continues(
    load, ask, ids, store, monkeypatch
):
    """Its window takes that one's room, and its first pages of full attention are that one's."""
    prompt, pool_pages = ids(196), layout._pool_pages
    ask("gemma3", prompt[:100])
    expected = ask("gemma3", prompt).logprobs
    monkeypatch.setattr(layout, "_pool_pages", lambda w, *rest: 3 if w else pool_pages(w, *rest))
    model = load("gemma3", prefix_store=store, context=1024)
    model.generate(ids(20, 1), max_tokens=1)  # so that the same pages do not come round again
    assert model.generate(prompt[:100], max_tokens=1).usage.cached_tokens == 99
    answer = model.generate(prompt, **OPTIONS)
    assert (answer.usage.cached_tokens, answer.logprobs) == (195, expected)


def test_a_conversation_writes_in_step_with_its_length(ask, cache_kind, ids, monkeypatch):
    written, write = [], EntryFolder.write
    monkeypatch.setattr(
        EntryFolder, "write", lambda *args: written.append(args[2].nbytes) or write(*args)
    )
    history, by_turn = [], []
    for turn in range(8):
        written.clear()
        prompt = history + ids(88, turn)
        answer = ask(cache_kind, prompt)
        assert answer.usage.cached_tokens >= len(history) - 8
        history = prompt + answer.tokens
        by_turn.append(sum(written))
    assert by_turn[-1] <= 1.5 * by_turn[1]


@pytest.mark.parametrize(
    "other", [{"cache_salt": "b"}, {"kv_type": "Q8_0"}, {"quantize": "Q8_0"}, {"backend": "scalar"}]
)
def test_whatever_changes_the_bits_is_a_miss(ask, ids, other):
    source = tiny.model("llama", "hf")
    ask(source, ids(140))
    assert ask(source, ids(140), **other).usage.cached_tokens == 0
    assert ask(source, ids(140), **other).usage.cached_tokens >= 128
    assert ask(source, ids(140), context=512, threads=1).usage.cached_tokens == 139


def test_the_key_is_the_models_content(ask, ids, tmp_path):
    copy = shutil.copytree(tiny.model("llama", "hf"), tmp_path / "copy")
    ask(tiny.model("llama", "hf"), ids(100))
    assert ask(copy, ids(100)).usage.cached_tokens == 99

    flip_a_bit(copy / "model.safetensors")
    assert ask(copy, ids(100)).usage.cached_tokens == 0

    config = json.loads((copy / "config.json").read_text())
    config.get("rope_parameters", config)["rope_theta"] = 1234.0
    (copy / "config.json").write_text(json.dumps(config))
    assert ask(copy, ids(100)).usage.cached_tokens == 0


def test_the_key_covers_a_head_in_a_file_of_its_own(ask, ids, tmp_path):
    folder = shutil.copytree(heads.split("qwen35"), tmp_path / "copy")
    (head,) = set(folder.glob("*.gguf")) - {model := folder / "model.gguf"}
    assert [ask(model, ids(100)).usage.cached_tokens for _ in range(2)] == [0, 99]
    flip_a_bit(head)
    assert ask(model, ids(100)).usage.cached_tokens == 0


def test_the_key_of_a_picture_is_the_projectors_content(load, store, tmp_path):
    def n_read(projector):
        with load(path, prefix_store=store, projector=projector) as model:
            usage = model.chat(question, max_tokens=1).usage
        return usage.prompt_tokens - usage.cached_tokens

    path = towers.converted("qwen3-vl")
    question = [towers.asking(towers.picture(40, 32), "What is it? " * 20)]
    original = path.with_name("mmproj-m.gguf")
    shutil.copy(original, copy := tmp_path / "copy.gguf")
    n_prompt = n_read(original)
    assert n_read(copy) < 10
    flip_a_bit(copy)
    assert n_read(copy) == n_prompt


def test_weights_are_hashed_once_however_much_is_evicted(ask, ids, store):
    ask("llama", ids(320))
    limit = size(store)
    digest = min(entries(store), key=lambda path: path.stat().st_size)
    for seed in range(3):
        ask("gemma3", ids(320, seed), prefix_store_size=limit)
    assert digest.exists()
    assert ask("llama", ids(320)).usage.cached_tokens == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda data, other: data[:-1],
        lambda data, other: data + b"\0",
        lambda data, other: data[:-5] + bytes([data[-5] ^ 1]) + data[-4:],
        lambda data, other: data[:8] + b"\2" + data[9:],  # the version
        lambda data, other: other,
    ],
)
def test_a_damaged_entry_is_a_miss_and_is_replaced(ask, ids, store, damage):
    first = ask("qwen35", ids(100))
    contents = [path.read_bytes() for path in entries(store)]
    for number, path in enumerate(entries(store)):
        path.write_bytes(damage(contents[number], contents[number - 1]))
    second = ask("qwen35", ids(100))
    assert (second.usage.cached_tokens, second.logprobs) == (0, first.logprobs)
    assert ask("qwen35", ids(100)).usage.cached_tokens == 99


def test_the_limit_evicts_the_least_used_and_nobody_elses_files(ask, ids, store):
    ask("llama", ids(320))
    limit = int(2.5 * size(store))
    foreign = [store / "notes.txt", store / "skainet-prefixes" / "notes.entry"]
    for path in foreign:
        path.touch()
        os.utime(path, (0, 0))
    for seed in (1, 0, 2, 0, 3):
        ask("llama", ids(320, seed), prefix_store_size=limit)
        assert size(store) <= limit
    assert ask("llama", ids(320)).usage.cached_tokens == 319
    assert ask("llama", ids(320, 1)).usage.cached_tokens == 0
    assert all(path.exists() for path in foreign)


def test_a_prefix_above_the_limit_keeps_its_start(ask, ids, store):
    ask("llama", ids(640))
    limit = size(store) // 2
    ask("llama", ids(640), prefix_store_size=limit)
    assert size(store) <= limit
    assert 200 < ask("llama", ids(640)).usage.cached_tokens < 320


@posix
def test_only_the_owner_can_read_it(ask, ids, store):
    ask("llama", ids(100))
    assert not any(path.stat().st_mode & 0o077 for path in [store, *store.rglob("*")])


def test_a_full_disk_costs_one_warning(ask, ids, store, monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    expected = ask("llama", ids(100), prefix_store=None).logprobs
    monkeypatch.setattr(folder_module, "_header", full)
    with caplog.at_level(logging.WARNING):
        assert ask("llama", ids(100)).logprobs == expected
    assert caplog.text.count("No space left") == 1
    assert not list(store.glob("*/*"))


def test_a_stalled_disk_holds_up_no_call(load, ask, cache_kind, ids, store, monkeypatch):
    """The cache holds one prompt, so the second takes back blocks that are not yet written."""
    model, resumed = load(cache_kind, prefix_store=store, context=160), threading.Event()
    write = EntryFolder.write
    monkeypatch.setattr(EntryFolder, "write", lambda *args: resumed.wait(30) and write(*args))
    answers = [model.generate(ids(150, seed), **OPTIONS) for seed in range(3)]
    assert len(entries(store)) == 1  # the model's digest
    resumed.set()
    model.close()
    for seed, answer in enumerate(answers):
        again = ask(cache_kind, ids(150, seed))
        assert (again.usage.cached_tokens, again.logprobs) == (149, answer.logprobs)


@posix
def test_processes_that_never_close_or_are_killed_share_a_folder(ask, ids, store, native):
    source = tiny.model("qwen35", "model.gguf")
    script = f"""
import os, sys, skainet
model = skainet.load({str(source)!r}, prefix_store={str(store)!r}, backend={native!r}, threads=1)
if sys.argv[1] == "killed":
    os.utime = lambda *args, **kwargs: os.kill(os.getpid(), 9)  # just before a rename
model.generate({ids(200)}, max_tokens=1)
"""
    children = [subprocess.Popen([sys.executable, "-c", script, way]) for way in ("killed", "ends")]
    assert [child.wait(60) for child in children] == [-9, 0]
    answer = ask("qwen35", ids(200))
    assert answer.usage.cached_tokens == 199
    assert answer.logprobs == ask("qwen35", ids(200), prefix_store=None).logprobs


def test_a_drafter_does_not_delay_a_restored_first_token(load, ask, ids, store, steps):
    expected = ask("llama", ids(300)).tokens
    model = load("llama", prefix_store=store, context=1024, draft=tiny.model("llama", "hf"))
    steps.rows.clear()
    steps.hold(after=1)
    chunks = iter(model.stream(ids(300), **OPTIONS))
    steps.wait()
    tokens = list(next(chunks).tokens)
    assert (steps.rows[0], tokens) == ([1], expected[:1])
    steps.release()
    assert tokens + [token for chunk in chunks for token in chunk.tokens] == expected


def test_names_part_where_spans_differ(ids):
    def names(digest):
        span = EmbeddingSpan(SimpleNamespace(digest=digest), range(40), is_bidirectional=True)
        prompt = Prompt([*ids(40), *span.ids, *ids(40)], {40: span})
        chain = EntryNames(b"", SimpleNamespace(tokens=prompt.ids, key=prompt.key))
        return [chain.name(0, end) for end in (32, 40, 41, 96, 120)]

    assert list(map(str.__eq__, names(b"cat"), names(b"dog"))) == [True, True, False, False, False]


def test_bad_options_are_named(load, store, tmp_path):
    (tmp_path / "file").touch()
    for options in (
        {"prefix_store": tmp_path / "file"},
        {"prefix_store": ""},
        {"prefix_store": True},
        {"prefix_store": "a\0b"},
        {"prefix_store": "~no such user/store"},
        {"prefix_store": store, "prefix_store_size": 0},
        {"prefix_store_size": "1G"},
    ):
        with pytest.raises(skainet.ArgumentError, match="prefix_store"):
            load(**options)


def test_a_read_only_disk_gives_its_prefixes(ask, ids, store, monkeypatch, caplog):
    def read_only(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    expected = ask("llama", ids(100)).logprobs
    (store / "skainet-prefixes").chmod(0o755)  # as a copy into an image may leave it
    for name in ("os.mkdir", "os.utime", "os.unlink", "pathlib.Path.chmod", "tempfile.mkstemp"):
        monkeypatch.setattr(name, read_only)
    again = ask("llama", ids(100))
    assert (again.usage.cached_tokens, again.logprobs) == (99, expected)
    assert caplog.text.count("Read-only file system") == 1
    with pytest.raises(skainet.ArgumentError, match=r"^prefix_store cannot use .*Read-only"):
        ask("llama", ids(100), prefix_store=store / "new")
