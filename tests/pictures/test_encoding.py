"""Pictures in the engine: reuse, batches, cancelling, fairness and memory."""

import gc
import subprocess
import sys
import threading

import numpy as np
import pytest

import skainet
from skainet.architectures.vision.pixels import Pixels
from skainet.engine import picture_queue
from skainet.pictures.decoding import Picture
from tiny import idefics3, photos, towers
from tiny.towers import asking, picture

FEW = {"max_tokens": 4, "temperature": 0, "ignore_eos": True, "logprobs": 0}
CAT, DOG, SMALL = picture(90, 90), picture(91, 91), picture(90, 20)
N_TILES, N_SMALL_TILES = 10, 4


def bits(completion):
    return [(each.token, each.logprob) for each in completion.logprobs]


def test_a_picture_is_looked_at_once_and_another_never_hits(model, looks):
    first = model.chat([asking(CAT, "What?")], **FEW)
    second = model.chat([asking(CAT.copy(), "Why?")], **FEW)
    assert second.usage.cached_tokens > N_TILES * idefics3.ROWS_PER_TILE
    model.chat([asking("Other words first.", CAT)], **FEW)
    model.choose([asking(CAT, "Is it?")], ["yes", "no"])
    assert looks.n_tiles == N_TILES
    other = model.chat([asking(DOG, "What?")], **FEW)
    assert other.usage.cached_tokens == model.apply_chat_template([asking(DOG)]).index(384)
    assert bits(other) != bits(first)
    assert looks.n_tiles == 2 * N_TILES


def test_no_look_is_shared_across_salts_or_a_cleared_cache(model, looks):
    for salt in ("a", "b", "a"):
        model.chat([asking(SMALL)], cache_salt=salt, **FEW)
    assert looks.n_tiles == 2 * N_SMALL_TILES
    model.clear_cache()
    model.chat([asking(SMALL)], cache_salt="a", **FEW)
    assert looks.n_tiles == 3 * N_SMALL_TILES


def test_a_later_turn_decodes_no_file_again_unless_its_salt_differs(model, monkeypatch):
    decoded, decode = [], Picture.decode
    monkeypatch.setattr(Picture, "decode", lambda self: decoded.append(self) or decode(self))

    def ask(seed, salt):
        decoded.clear()
        answer = model.chat([photos.asking(photos.photo(seed))], cache_salt=salt, **FEW)
        return bits(answer), len(decoded)

    answer, n_decodings = ask(0, "a")
    assert ask(0, "a") == (answer, 0)
    assert ask(0, "b") == (answer, n_decodings)
    assert ask(1, "a")[0] != answer
    model.clear_cache()
    assert ask(0, "a") == (answer, n_decodings)


@pytest.mark.parametrize("family", ["idefics3", "qwen35", "gemma3"])
def test_output_is_the_same_alone_batched_and_cached(load, monkeypatch, family):
    source = None if family == "idefics3" else towers.model(family)[0]
    chats = [[asking(CAT, "What?")], [asking(DOG, SMALL)], [asking("Hello")], [asking(CAT, "Why?")]]
    chats.append(towers.conversation())
    model, alone = load(source, threads=1), []
    for chat in chats:
        model.clear_cache()
        alone.append(bits(model.chat(chat, **FEW)))
    monkeypatch.setattr(picture_queue, "RECENT_BYTES", 0)
    for model in (load(source, threads=2), load(source, context=544)):  # which has to preempt
        for _ in ("batched", "cached"):
            assert list(map(bits, model.chat_batch(chats, **FEW))) == alone


def test_choices_and_labels_see_the_picture(model, looks):
    streams = model.stream_chat_batch([[asking(SMALL)]], n=3, **FEW)
    assert len({tuple(t for chunk in each for t in chunk.tokens) for each in streams}) == 1
    assert looks.n_tiles == N_SMALL_TILES
    labels = [model.tokenizer.decode([token]) for token in (40, 41)]
    for image in (CAT, DOG):
        options = FEW | {"max_tokens": 1, "ignore_eos": False}
        forced = (model.chat([asking(image)], regex=label, **options) for label in labels)
        first, second = (np.exp(done.logprobs[0].logprob) for done in forced)
        share = model.choose([asking(image)], labels)[labels[0]]
        assert share == pytest.approx(first / (first + second))


def test_cancelling_breaks_off_the_tile_and_spoils_nothing(model, looks):
    expected = bits(model.chat([asking(CAT)], **FEW))
    model.clear_cache()
    looks.reached.clear()
    looks.released.clear()
    stream = model.stream_chat([asking(CAT)], **FEW)
    assert looks.reached.wait(30)
    stream.cancel()
    looks.released.set()
    model.chat("Hello", **FEW)
    assert (looks.n_tiles, looks.n_broken_off) == (N_TILES + 1, 1)
    assert bits(model.chat([asking(CAT)], **FEW)) == expected


def test_text_and_a_small_picture_overtake_many_large_ones(model, looks, monkeypatch):
    ticks = iter(range(10**9))
    clock = type("Clock", (), {"perf_counter": staticmethod(lambda: next(ticks))})
    for module in ("picture_queue", "stepper"):
        monkeypatch.setattr(f"skainet.engine.{module}.time", clock)
    looks.released.clear()
    large = model.stream_chat_batch([[asking(picture(90 + i, 90))] for i in range(4)], **FEW)
    assert looks.reached.wait(30)
    others = [model.stream_chat(chat, **FEW) for chat in ("Hello", [asking(SMALL)])]
    looks.released.set()
    for stream in (*large, *others):
        list(stream)
    text, small, first_large = (s._job.output[-1].time for s in (*others, large[0]))
    assert text < small < first_large


def test_text_is_answered_while_a_picture_is_scaled(model, monkeypatch):
    reached, answered, resized = threading.Event(), threading.Event(), Pixels.resized

    def slowly(*arguments):
        reached.set()
        assert answered.wait(10)
        return resized(*arguments)

    monkeypatch.setattr(Pixels, "resized", slowly)
    stream = model.stream_chat([asking(SMALL)], **FEW)
    assert reached.wait(30)
    model.chat("Hello", **FEW)
    answered.set()
    assert sum(len(chunk.tokens) for chunk in stream) == FEW["max_tokens"]


def test_a_failure_in_scaling_ends_only_its_request(model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Pixels, "resized", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            model.chat([asking(SMALL)], **FEW)
    assert model.chat([asking(SMALL)], **FEW).tokens


def test_closing_in_the_middle_of_a_picture_frees_everything(load, looks):
    model = load(trace=(trace := skainet.Trace()))
    stream = model.stream_chat([asking(CAT)], **FEW)
    assert looks.reached.wait(30)
    model.close()
    list(stream)
    gc.collect()
    assert trace.live_bytes == 0


@pytest.mark.parametrize("quantize", [None, "Q8_0"])
def test_the_tower_is_planned_traced_and_taken_on_use(load, quantize):
    options = {"context": 512, "quantize": quantize}
    model = load(trace=(trace := skainet.Trace()), **options)
    plan = skainet.plan(model.path, backend=model.backend, **options)
    model.chat("Hello", **FEW)
    assert trace.live_bytes == plan.model_bytes - plan.tower_bytes
    model.chat([asking(SMALL)], **FEW)
    assert trace.live_bytes == plan.model_bytes == model.plan.model_bytes
    steps = {event.name for event in trace.events if event.kind == "phase"}
    assert {"vision", "projector", "prefill"} <= steps


def test_a_quantised_tower_is_smaller_and_close(load):
    models = [load(), load(quantize="Q8_0")]
    assert models[1].plan.tower_bytes < 0.75 * models[0].plan.tower_bytes
    logprobs = [m.chat([asking(SMALL)], **FEW).logprobs[0].logprob for m in models]
    np.testing.assert_allclose(*logprobs, atol=0.2)


def test_text_alone_imports_nothing_of_pictures():
    script = (
        "import sys, skainet; skainet.load(sys.argv[1]).chat('Hello', max_tokens=1);"
        "print([name for name in sys.modules if name == 'PIL' or 'vision.loading' in name])"
    )
    output = subprocess.check_output([sys.executable, "-c", script, idefics3.model()[0]], text=True)
    assert output.strip() == "[]"


def test_a_stored_prefix_spares_the_look_in_a_later_process(load, looks, tmp_path):
    done = []
    for image in (CAT, CAT, DOG):
        with load(prefix_store=tmp_path) as model:
            done.append(model.chat([asking(image, "What is in this picture? " * 3)], **FEW))
    assert bits(done[0]) == bits(done[1]) != bits(done[2])
    assert looks.n_tiles == 2 * N_TILES


def test_a_stored_prefix_never_serves_another_tower(load, tmp_path):
    skainet.convert(towers.model("gemma3")[0], tmp_path / "q.gguf", quantize="Q8_0")
    chat, cached = [asking(SMALL, "What is in this picture? " * 6)], []
    for options in ({}, {}, {"projector": tmp_path / "mmproj-q.gguf"}):
        with load(towers.converted("gemma3"), prefix_store=tmp_path / "store", **options) as model:
            cached.append(model.chat(chat, **FEW).usage.cached_tokens)
    assert cached[2] < 16 < cached[1]


def test_a_draft_model_changes_nothing(load, model):
    options = FEW | {"max_tokens": 20}
    drafted = load(draft=model.path).chat([asking(SMALL)], **options)
    assert bits(drafted) == bits(model.chat([asking(SMALL)], speculate=False, **options))


@pytest.mark.filterwarnings("ignore::skainet.SlowBackendWarning")
def test_another_backend_runs_the_tower_too(model):
    with skainet.load(model.path, backend="numpy") as other:
        found = [m.chat([asking(SMALL)], seed=1, **FEW).logprobs[0].logprob for m in (model, other)]
    np.testing.assert_allclose(*found, atol=0.01)
