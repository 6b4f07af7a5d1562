"""The commands that measure, list or convert."""

import json
import re
import shutil

import numpy as np
import pytest

import skainet
from runtime import synthetic
from tiny import heads, towers

TEXT = "The first line.\nAnd then a second one, which is longer.\n"


@pytest.fixture
def report(skainet_command):
    return lambda *words, **how: json.loads(skainet_command(*words, "--json", **how).stdout)


def test_backends(skainet_command, report):
    listed = report("backends")
    assert [b["name"] for b in listed if b["available"]] == skainet.registry().available_names()
    text = skainet_command("backends").stdout
    for backend in listed:
        assert (backend["reason"] or " ".join(backend["encodings"])) in text


def test_plan_exits_by_whether_it_fits(skainet_command, report, tiny):
    total = report("plan", tiny, "--context=4096")["total_bytes"]
    assert total == skainet.plan(tiny, context=4096).total_bytes
    assert "It fits" in skainet_command("plan", tiny, "-c4096", f"--budget={total}").stdout
    refusal = report("plan", tiny, "-c4096", f"--budget={total - 1}", status=1)
    assert (refusal["fits"], refusal["suggestions"][0]["options"]["context"]) == (False, 2048)


def test_no_draft_leaves_out_a_models_own_head(skainet_command, report):
    source = heads.split("qwen35")
    assert report("plan", source)["draft_bytes"] > 0
    assert report("plan", source, "--no-draft")["draft_bytes"] == 0
    skainet_command("plan", source, "--no-draft", "--draft", source, status=2)


def test_the_flags_that_plan_suggests_work(skainet_command, tiny):
    budget = f"--budget={skainet.plan(tiny, context=1024).total_bytes}"
    advice = skainet_command("plan", tiny, "-c4096", budget, status=1).stdout
    flags = advice.partition("and fits: ")[2].splitlines()[0].split()
    assert "context 1024" in skainet_command("plan", tiny, budget, *flags).stdout


@pytest.mark.parametrize("source", ["model.gguf", "hf"])
def test_inspect_names_each_tensors_provider(skainet_command, report, tiny, source):
    info = report("inspect", tiny.with_name(source), "--backend=numpy")
    providers = {(len(tensor["shape"]), tensor["provider"]) for tensor in info["tensors"]}
    assert {(2, "numpy"), (1, "scalar")} <= providers
    text = skainet_command("inspect", tiny.with_name(source)).stdout
    assert all(tensor["name"] in text for tensor in info["tensors"])
    assert all(key in text for key in info["metadata"])


def test_inspect_lists_a_model_that_it_cannot_run(skainet_command, tmp_path):
    path = synthetic.write(tmp_path / "model.gguf", architecture="unheard-of")
    result = skainet_command("inspect", path, status=1)
    assert "token_embd.weight" in result.stdout
    assert "unheard-of" in result.stderr


def test_bench(skainet_command, report, tiny):
    arguments = "bench", tiny, "-p16", "-n4", "-b2", "-b3", "-r1"
    results = report(*arguments)["results"]
    assert [(r["sequences"], r["tokens"]) for r in results] == [(1, 16), (1, 4), (2, 4), (3, 4)]
    assert all(result["tokens_per_second"] > 0 for result in results)
    assert "batched decode" in skainet_command(*arguments).stdout
    assert "context of 513" in skainet_command("bench", tiny, "-c64", status=1).stderr


def test_race_draws_a_chart_and_refuses_what_it_cannot_race(skainet_command):
    assert "█" * 20 in skainet_command("race", "--encoding=F32", "--backend=numpy").stdout
    assert "Q9" in skainet_command("race", "--encoding=Q9", status=1).stderr
    assert "absent" in skainet_command("race", "--backend=absent", status=1).stderr


def test_decode_compares_and_writes_a_trace(skainet_command, tiny, tmp_path):
    arguments = "-n60", "--compare=scalar", "--trace", tmp_path / "trace.json"
    table = skainet_command("decode", tiny, *arguments).stdout
    assert table.splitlines()[0].split()[-2:] == ["scalar", skainet.registry().available_names()[0]]
    assert "RSS at step 50" in table
    assert re.search(r"(?s)tuned while it ran.*prefetch +(l2|l1_twice|streaming)", table)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(event["name"] == "decode" for event in events) == 60


def test_decode_shows_what_a_slow_backend_does_in_each_step(report, tiny):
    figures = report("decode", tiny, "-n3", "--backend=numpy", "--quantize=Q8_0")
    info = skainet.inspect(tiny)
    assert figures["adapters_per_step"] == sum(len(tensor.shape) == 2 for tensor in info.tensors)
    assert figures["allocations_per_step"] >= len(info.bindings)


def test_decode_refuses_before_running(skainet_command, tiny, tmp_path):
    assert "64" in skainet_command("decode", tiny, "-n100", "-c64", status=1).stderr
    assert "folder" in skainet_command("decode", tiny, "--trace", tmp_path / "a/b", status=2).stderr


def test_a_trace_replaces_an_older_one_but_not_a_model(skainet_command, tiny, tmp_path):
    model, trace = tmp_path / "model", tmp_path / "trace.json"
    model.write_bytes(tiny.read_bytes())
    assert "not be replaced" in skainet_command("decode", model, "--trace", model, status=2).stderr
    assert model.read_bytes() == tiny.read_bytes()
    trace.write_text("{}")
    skainet_command("decode", model, "-n2", "--trace", trace)
    assert "traceEvents" in json.loads(trace.read_text())


def test_convert_writes_a_model_that_runs(skainet_command, tiny, tmp_path):
    out = tmp_path / "out.gguf"
    assert (
        str(out) in skainet_command("convert", tiny.with_name("hf"), out, "--quantize=q8_0").stdout
    )
    assert "Q8_0" in {tensor.encoding for tensor in skainet.inspect(out).tensors}
    skainet_command("run", out, "hi", "-n2")


@pytest.mark.parametrize(
    "saved", [TEXT.encode(), TEXT.encode("utf-8-sig"), TEXT.replace("\n", "\r\n").encode()]
)
def test_perplexity_agrees_with_the_logits(report, tiny, tmp_path, saved):
    with skainet.load(tiny) as model:
        ids = model.tokenizer.encode(TEXT)
        logits = model.logits(ids)[:-1].astype(np.float64)
    losses = np.log(np.exp(logits).sum(axis=1)) - logits[range(len(logits)), ids[1:]]
    (tmp_path / "text").write_bytes(saved)
    found = report("perplexity", tiny, tmp_path / "text")
    assert found["tokens"] == len(losses)
    assert found["perplexity"] == pytest.approx(np.exp(losses.mean()), rel=1e-3)


def test_text_that_is_not_utf_8_is_named(skainet_command, tiny):
    assert "UTF-8" in skainet_command("perplexity", tiny, "-", stdin=b"caf\xe9", status=1).stderr


def test_embed(skainet_command, report):
    model = "sentence-transformers/all-MiniLM-L6-v2"
    cat, kitten, tax = np.array(report("embed", model, "A cat.", "A kitten.", "Tax law."))
    assert cat @ kitten > cat @ tax
    lines = skainet_command("embed", model, stdin="\ufeffA cat.\r\n\r\nA kitten.\r\n").stdout
    np.testing.assert_allclose(list(map(json.loads, lines.splitlines())), [cat, kitten], atol=1e-5)
    assert "truncat" in skainet_command("embed", model, "word " * 900, status=1).stderr
    assert len(report("embed", model, "word " * 900, "--truncate")) == 1


def test_embed_needs_an_embedding_model(skainet_command, tiny):
    assert "embedding model" in skainet_command("embed", tiny, "hi", status=1).stderr


def test_a_tower_does_not_change_the_verdict_for_text(skainet_command, report, tmp_path):
    seeing = towers.converted("gemma3")
    blind = shutil.copy(seeing, tmp_path)
    needed = skainet.plan(blind, context=256, max_sequences=1).total_bytes
    words = "plan", seeing, "-c256", "--max-sequences=1"
    assert "fits for text. Pictures need" in skainet_command(*words, f"--budget={needed}").stdout
    assert not report(*words, f"--budget={needed - 1}", status=1)["fits"]
    for budget in (needed - 1, needed * 1.2):
        first, second = (skainet.plan(path, budget=budget) for path in (seeing, blind))
        assert (first.context, first.fits) == (second.context, second.fits)
        assert first.text_bytes == second.total_bytes < first.total_bytes


def test_an_unused_tower_is_neither_resident_nor_room_for_sequences(skainet_command, report):
    path = towers.converted("gemma3")
    assert "more sequences" not in skainet_command("plan", path, "-c256").stdout
    run = report("decode", path, "-c256", "--tokens=2")
    resident = run["plan_total_bytes"] - report("plan", path, "-c256")["picture_bytes"]
    assert run["plan_over_actual"] == resident / run["rss_at_last_step_bytes"]
