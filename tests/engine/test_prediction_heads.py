"""A model's own head or assistant, as users meet it: found, named, refused, planned and traced."""

import shutil

import numpy as np
import pytest

import skainet
import tiny
from skainet.engine.generation import Generation
from skainet.engine.speculation.drafter import Draft
from skainet.engine.speculation.model_drafter import ModelDrafter
from skainet.runtime.program import Program
from tiny import heads, towers
from tiny.heads import split

OPTIONS = {"max_tokens": 12, "temperature": 0, "ignore_eos": True}


def has_head(source, **options):
    return skainet.plan(source, **options).draft_bytes > 0


@pytest.mark.parametrize("name", ["qwen35", "qwen35-moe", *heads.ASSISTANTS])
def test_drafts_are_those_of_transformers_whatever_came_before(load, name, monkeypatch):
    """The model writes the reference's ids, from a cached prefix and past wrong drafts."""
    ids, guessed = heads.IDS.tolist(), {}

    def propose(drafter, jobs, prices):
        (job,), head, start = jobs, drafter._predictor, len(jobs[0].tokens)
        if start - 1 in heads.STARTS:
            head.start(jobs)
            for depth in range(heads.DEPTH):
                best = (head.results[name][0, :8].copy() for name in ("top_ids", "top_logits"))
                guessed[start - 1, depth] = tuple(best)
                head.extend({job: ids[start + depth]})
        n_right = min(3, *(each - start for each in (*heads.STARTS, 99) if each >= start))
        draft = [*ids[start : start + n_right], 4, 4][: job.longest_draft]
        return {job: Draft(draft, [1.0] * len(draft), [(3, 0.0)] * len(draft))}

    monkeypatch.setattr(ModelDrafter, "propose", propose)
    monkeypatch.setattr(Generation, "_choose", lambda job, *_: ids[len(job.tokens)])
    model = load(split(name) / "model.gguf")
    model.generate(ids[:1], max_tokens=20, ignore_eos=True)
    usage = model.generate(ids[:25], max_tokens=23, ignore_eos=True).usage
    assert usage.cached_tokens >= 19
    assert 0 < usage.accepted_draft_tokens < usage.draft_tokens
    with np.load(heads.reference_path(name)) as recorded:
        for (tokens, logits), expected in zip(guessed.values(), recorded["logits"], strict=True):
            np.testing.assert_allclose(logits, expected[tokens], atol=0.04)
            np.testing.assert_allclose(logits, np.sort(expected)[:-9:-1], atol=0.04)


@pytest.mark.parametrize("part", ["hf", "model.gguf", "split", "split/model.gguf"])
def test_a_models_own_head_drafts_by_default(load, part, cheap_drafts, ids):
    source = heads.qwen("qwen35") / part
    drafted = load(source).generate(ids(9), **OPTIONS)
    plain = load(source, draft=False).generate(ids(9), **OPTIONS)
    assert drafted.tokens == plain.tokens
    assert drafted.usage.draft_tokens > 2 * plain.usage.draft_tokens + 10
    assert has_head(source)
    assert not has_head(source, draft=False)
    assert not has_head(source, backend="scalar")


@pytest.mark.parametrize(
    ("model", "head"),
    [
        ("qwen35", lambda: split("qwen35") / "mtp-model.gguf"),
        ("gemma4", lambda: split("assistant") / "mtp-model.gguf"),
        ("gemma4", lambda: heads.assistant("clustered-assistant") / "hf"),
    ],
)
def test_a_head_is_named_as_the_draft(load, model, head, cheap_drafts, ids):
    options = {"quantize": "Q8_0", "kv_type": "Q8_0"}
    drafted = load(tiny.model(model, "hf"), draft=head(), **options).generate(ids(9), **OPTIONS)
    plain = load(tiny.model(model, "hf"), **options).generate(ids(9), **OPTIONS)
    assert drafted.tokens == plain.tokens
    assert drafted.usage.draft_tokens > plain.usage.draft_tokens


@pytest.mark.parametrize(
    ("model", "head", "cause"),
    [
        ("llama", "qwen35", "for qwen35, not llama"),
        ("qwen35", "qwen35-moe", "for qwen35moe, not qwen35"),
        ("gemma3", "assistant", "for gemma4, not gemma3"),
    ],
)
def test_a_named_head_that_does_not_fit_is_refused(load, model, head, cause):
    with pytest.raises(skainet.ArgumentError, match=f"mtp-model.gguf does not fit.*{cause}"):
        load(model, draft=split(head) / "mtp-model.gguf")


def test_an_assistant_for_other_caches_is_refused(load, tmp_path):
    config = shutil.copytree(heads.assistant("assistant") / "hf", tmp_path / "a") / "config.json"
    config.write_text(config.read_text().replace('key_value_heads": 1', 'key_value_heads": 2'))
    with pytest.raises(skainet.ArgumentError, match="sliding attention with 2 heads of 32"):
        load("gemma4", draft=config.parent)


@pytest.mark.parametrize("name", ["qwen35", "assistant"])
def test_a_head_is_no_model(load, name):
    with pytest.raises(skainet.UnsupportedModelError, match="is a prediction head"):
        load(split(name) / "mtp-model.gguf")
    assert "prediction head" in skainet.inspect(split(name) / "mtp-model.gguf").unsupported


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: b"",
        lambda data: data[:-1000],
        lambda data: data[:-60_000] + bytes(60_000),
        lambda data: data.replace(b"nextn.hnorm", b"nextn.xnorm"),
        lambda data: (split("assistant") / "mtp-model.gguf").read_bytes(),
    ],
)
def test_a_head_that_was_only_found_never_stops_the_model(load, spoil, tmp_path, ids, caplog):
    head = shutil.copytree(split("qwen35"), tmp_path / "split") / "mtp-model.gguf"
    head.write_bytes(spoil(head.read_bytes()))
    completion = load(head.with_name("model.gguf")).generate(ids(9), **OPTIONS)
    assert completion.tokens == load("qwen35").generate(ids(9), **OPTIONS).tokens
    assert "prediction head is not used" in caplog.text
    with pytest.raises(skainet.SkainetError, match=r"mtp-model\.gguf"):
        load("qwen35", draft=head)


def test_a_head_yields_where_only_the_model_fits():
    source, options = split("qwen35") / "model.gguf", {"context": 256, "max_sequences": 1}
    budget = skainet.plan(source, draft=False, **options).total_bytes
    plan = skainet.plan(source, budget=budget, **options)
    assert (plan.fits, plan.draft_bytes) == (True, 0)
    asked = skainet.plan(source, budget=budget, draft=source.with_name("mtp-model.gguf"), **options)
    assert (asked.fits, asked.suggestions[0].options) == (False, {"draft": None})


def test_a_head_is_planned_inspected_and_traced(load, cheap_drafts, ids):
    trace = skainet.Trace()
    source, options = heads.qwen("qwen35") / "model.gguf", {"context": 256, "max_sequences": 2}
    model = load(source, trace=trace, **options)
    assert trace.live_bytes == skainet.plan(source, **options).model_bytes
    assert all(tensor.provider for tensor in skainet.inspect(source).tensors)
    model.generate(ids(9), **OPTIONS)
    assert {"prefill", "decode", "head"} <= {event.name for event in trace.events}


def test_after_a_picture_a_head_has_the_models_positions(load, tmp_path, cheap_drafts, monkeypatch):
    folder = shutil.copytree(towers.model("qwen35")[0], tmp_path / "seeing")
    heads.add_head(folder)
    run, shifts = Program.run, {True: set(), False: set()}

    def watched(program, segments):
        is_whole, rows = run(program, segments), program.step.tokens
        if "hidden" in program.results and segments[0].n_outputs == len(segments[0].tokens):
            shift = rows.positions[0] - rows.inputs["positions"][:, 0]
            shifts["hidden" in program.inputs].update(shift.tolist())
        return is_whole

    monkeypatch.setattr(Program, "run", watched)
    drafted = load(folder).chat(towers.conversation(), **OPTIONS)
    assert drafted.tokens == load(folder, draft=False).chat(towers.conversation(), **OPTIONS).tokens
    assert shifts[True] == shifts[False] != {0}
