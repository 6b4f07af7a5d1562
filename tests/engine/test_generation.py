"""How a generation ends, and what it reports."""

import numpy as np
import pytest

import skainet

GREEDY = {"temperature": 0, "ignore_eos": True}


def log_softmax(logits):
    logits = logits.astype(np.float64)
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def test_the_real_model_answers_and_reuses_its_turn(real_model):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    first = real_model.chat(messages, temperature=0)
    assert "Paris" in first.text
    assert first.finish_reason == "stop"
    assert first.usage.prompt_tokens == len(real_model.apply_chat_template(messages))
    messages += [first.message, {"role": "user", "content": "And of Italy?"}]
    second = real_model.chat(messages, temperature=0, max_tokens=20)
    assert "Rome" in second.text
    assert second.usage.cached_tokens >= first.usage.total_tokens


def test_every_end_of_turn_id_stops_unless_ignored(load):
    model = load("qwen3")
    assert len(model.eos_ids) > 1
    for eos in model.eos_ids:
        ended = model.generate("Hi", logit_bias={eos: 100})
        assert (ended.finish_reason, ended.tokens, ended.text) == ("stop", [], "")
        assert (
            model.generate("Hi", logit_bias={eos: 100}, max_tokens=3, **GREEDY).tokens == [eos] * 3
        )


@pytest.mark.parametrize(("max_tokens", "expected"), [(None, 24), (1000, 24), (5, 5), (0, 0)])
def test_the_limit_or_the_context_ends_it(load, cache_kind, ids, max_tokens, expected):
    completion = load(cache_kind, context=64).generate(ids(40), max_tokens=max_tokens, **GREEDY)
    assert completion.finish_reason == "length"
    assert len(completion.tokens) == completion.usage.completion_tokens == expected


def test_a_stop_string_is_matched_on_text_and_never_streamed(model):
    options = {"regex": "[a-z]{60}", "seed": 0, "temperature": 2}
    whole = model.generate("Hi", **options).text
    stop = whole[30:36]
    stream = model.stream("Hi", stop=["never", stop], **options)
    assert "".join(chunk.text for chunk in stream) == whole[: whole.index(stop)]
    assert stream.completion.finish_reason == "stop"
    assert model.generate("Hi", stop=whole[-3:] + "!", **options).text == whole


def test_a_stream_adds_up_to_the_completion(model):
    options = {"max_tokens": 80, "seed": 3, "temperature": 2, "logprobs": 2, "ignore_eos": True}
    whole, stream = model.generate("Hi", **options), model.stream("Hi", **options)
    assert stream.completion.finish_reason is None
    chunks = list(stream)
    assert "".join(chunk.text for chunk in chunks) == whole.text == stream.completion.text
    assert [entry for chunk in chunks for entry in chunk.logprobs] == whole.logprobs
    assert [chunk.finish_reason for chunk in chunks] == [None] * 79 + ["length"]


def test_a_stream_never_splits_a_character(model):
    chunks = list(model.stream("Hi", regex="[😀-😐]{5}", seed=0))
    assert len(chunks) > 5
    assert [len(chunk.text) for chunk in chunks if chunk.text] == [1] * 5


def test_logprobs_are_the_models_own_and_aligned(model, ids):
    prompt = ids(150)
    model.generate(prompt, max_tokens=1)  # a cached prompt still gets all its logprobs
    completion = model.generate(
        prompt, regex="[0-9] and the rest", temperature=3, logprobs=3, prompt_logprobs=3
    )
    tokens = prompt + completion.tokens
    expected = log_softmax(model.logits(tokens[:-1]))
    first, *entries = completion.prompt_logprobs + completion.logprobs
    assert first is None
    assert [entry.token for entry in entries] == tokens[1:]
    for entry, row in zip(entries, expected, strict=True):
        assert entry.logprob == pytest.approx(row[entry.token], abs=1e-4)
        assert [other.token for other in entry.top] == np.argsort(-row)[:3].tolist()


def test_a_batch_keeps_its_order_and_reports_progress(model, ids, capsys):
    prompts, seen = [ids(3 + seed % 7, seed) for seed in range(150)], []
    batch = model.generate_batch(
        prompts, max_tokens=3, progress=lambda *n: seen.append(n), **GREEDY
    )
    assert [c.tokens for c in batch] == [
        model.generate(p, max_tokens=3, **GREEDY).tokens for p in prompts
    ]
    assert seen == [(done, 150) for done in range(1, 151)]
    assert model.generate_batch([]) == []
    assert capsys.readouterr() == ("", "")
    model.generate_batch(["a", "b"], max_tokens=1, progress=True)
    assert "2/2" in capsys.readouterr().err


def test_score_agrees_with_logits(load, cache_kind, steps):
    model = load(cache_kind)
    context, endings = "the water of the river is th" * 4, ["e same", "ere", " x", "e same", ""]
    scores = model.score(context, endings)
    start = model.tokenizer.encode(context)
    assert steps.n_rows < len(start) + sum(len(score.tokens) + 2 for score in scores)
    for ending, score in zip(endings, scores, strict=True):
        joined = model.tokenizer.encode(context + ending)
        first = len(joined) - len(score.tokens)
        assert joined == start[:first] + score.tokens
        rows = log_softmax(model.logits(joined))[first - 1 : -1]
        expected = [row[token] for row, token in zip(rows, score.tokens, strict=True)]
        assert score.token_logprobs == pytest.approx(expected, abs=1e-4)
        assert score.logprob == pytest.approx(sum(expected), abs=1e-3)


def test_score_knows_a_greedy_continuation(model, ids):
    greedy = model.generate(ids(9), max_tokens=5, **GREEDY).tokens
    scores = model.score(ids(9), [greedy, [*greedy[:-1], greedy[-1] ^ 1]])
    assert [score.is_greedy for score in scores] == [True, False]


def test_an_empty_context_scores_every_token(load):
    model = load("qwen3")
    assert model.score("", ["hello"])[0].tokens == model.tokenizer.encode("hello")


def test_choose_is_the_softmax_of_the_labels_scores(chat_model):
    model = chat_model()
    prompt = model.apply_chat_template("Well?", reasoning=False)
    a, b, longer = np.exp([s.logprob for s in model.score(prompt, ["1", "2", "12"])])
    assert model.choose("Well?", ["1", "2"]) == pytest.approx({"1": a / (a + b), "2": b / (a + b)})
    assert model.choose("Well?", ["1", "12"])["12"] == pytest.approx(longer / a)


@pytest.mark.parametrize("name", ["llama", "qwen3"])
def test_perplexity_predicts_each_token_once(load, name):
    model, text = load(name, context=100), "the quick brown fox jumps over it. " * 20
    tokens, total = model.tokenizer.encode(text), 0
    for start in range(1, len(tokens), 99):
        part = [tokens[0 if name == "llama" else start - 1], *tokens[start : start + 99]]
        total += log_softmax(model.logits(part))[range(len(part) - 1), part[1:]].sum()
    result = model.perplexity(text)
    assert result.n_tokens == len(tokens) - 1 > 200
    assert result.perplexity == pytest.approx(np.exp(-total / result.n_tokens), rel=1e-5)


def test_a_trace_shows_prefill_and_decode(load, ids):
    trace = skainet.Trace()
    load(trace=trace).generate(ids(20), max_tokens=3, speculate=False, **GREEDY)
    phases = [event.name for event in trace.events if event.kind == "phase"]
    assert phases[-3:] == ["prefill", "decode", "decode"]
    assert "tokenizer" in phases


@pytest.mark.parametrize("context", [8, 48])
def test_many_prompts_share_a_tiny_cache(load, cache_kind, ids, context):
    small, roomy = load(cache_kind, context=context), load(cache_kind)
    prompts = [ids(3 + n % 5, seed=n % 7) for n in range(70)]
    options = {"seed": 1, "ignore_eos": True}
    results = small.generate_batch(prompts, **options)
    for prompt, result in list(zip(prompts, results, strict=True))[::23]:
        alone = roomy.generate(prompt, max_tokens=context - len(prompt), **options)
        assert (result.tokens, result.finish_reason) == (alone.tokens, "length")


def test_a_context_may_exceed_the_trained_length(load, ids, caplog):
    usual = load()
    assert not caplog.records
    longer = load(context=usual.context_length + 64)
    assert f"trained on {usual.context_length} tokens" in caplog.text
    logits = longer.logits(ids(longer.context_length))
    np.testing.assert_array_equal(logits[:40], usual.logits(ids(longer.context_length)[:40]))
    assert np.isfinite(logits).all()
