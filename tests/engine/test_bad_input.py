"""Every bad call gets one clear sentence, at the call, and leaves the model usable."""

import math

import numpy as np
import pytest

import skainet
import tiny


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"temprature": 1}, "did you mean 'temperature'"),
        ({"temperature": math.nan}, "temperature must be"),
        ({"temperature": -1}, "temperature must be"),
        ({"temperature": "hot"}, "temperature must be"),
        ({"top_p": 1.5}, "top_p must be"),
        ({"min_p": -0.1}, "min_p must be"),
        ({"top_k": -1}, "top_k must be"),
        ({"max_tokens": -1}, "max_tokens must be"),
        ({"max_tokens": 2.5}, "max_tokens must be"),
        ({"repetition_penalty": 0}, "repetition_penalty must be"),
        ({"presence_penalty": math.inf}, "presence_penalty must be"),
        ({"seed": "x"}, "seed must be"),
        ({"logprobs": 65}, "from 0 to 64"),
        ({"logit_bias": {10**6: 1}}, "token id in logit_bias"),
        ({"logit_bias": {1: math.nan}}, "value in logit_bias"),
        ({"stop": ""}, "none empty"),
        ({"stop": [1]}, "stop must be"),
        ({"speculate": "no"}, "True or False"),
        ({"regex": "a", "json_schema": {}}, "not both"),
        ({"regex": 5}, "regex must be a string"),
        ({"tools": []}, "needs a chat template"),
    ],
    ids=str,
)
def test_a_bad_option_is_refused_before_a_stream_starts(model, options, cause):
    with pytest.raises(skainet.ArgumentError, match=cause):
        model.stream("Hi", **options)


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        ("", "empty"),
        ([], "empty"),
        ("a\ud800", "lone surrogate"),
        ([1, -1], "-1 is outside the vocabulary"),
        ([2**70], "outside the vocabulary"),
        ([1.5], "token ids"),
        (b"bytes", "token ids"),
        (None, "token ids"),
        (np.ones((2, 2), int), "flat sequence"),
        ([{"role": "user", "content": "Hi"}], "`chat` takes messages"),
    ],
    ids=ascii,
)
def test_a_bad_prompt_is_refused(model, prompt, cause):
    with pytest.raises(skainet.ArgumentError, match=cause):
        model.generate(prompt)


def test_a_prompt_that_does_not_fit_is_never_cut(load, ids):
    model = load(context=64)
    for call in (model.generate, model.stream, model.logits, lambda p: model.score(p[:9], [p[9:]])):
        with pytest.raises(skainet.ContextLengthError, match=r"70 tokens.*64 tokens"):
            call(ids(70))
    with pytest.raises(skainet.ContextLengthError, match="must hold the answer"):
        model.generate(ids(64))
    assert model.logits(np.array(ids(64))).shape == (64, model.n_vocab)


def test_a_string_is_not_taken_for_a_list(chat_model):
    model = chat_model()
    for call in (model.generate_batch, model.chat_batch, lambda text: model.choose("Hi", text)):
        with pytest.raises(skainet.ArgumentError, match="must be a list"):
            call("yes")
    for labels in ([], ["a", "a"], ["a", ""]):
        with pytest.raises(skainet.ArgumentError, match="labels must be"):
            model.choose("Hi", labels)


def test_a_model_says_what_it_cannot_do(model):
    assert not model.has_chat_template
    with pytest.raises(skainet.TemplateError, match="no chat template"):
        model.chat("Hi")
    with pytest.raises(skainet.ArgumentError, match="gives no embeddings"):
        model.embed(["Hi"])


def test_a_draft_with_another_vocabulary_is_refused(load):
    with pytest.raises(skainet.ArgumentError, match="another vocabulary"):
        load("llama", draft=tiny.model("qwen3", "hf"))


def test_logits_that_are_not_finite_fail_their_request_alone(edited, load):
    def damage(tensors):
        tensors["model.embed_tokens.weight"][77] = np.nan

    model = load(edited("llama", damage))
    options = {"max_tokens": 40, "ignore_eos": True, "logit_bias": {77: -math.inf}, "seed": 0}
    neighbour = model.stream([5, 6], **options)
    for call in (model.generate, model.logits, lambda prompt: list(model.stream(prompt))):
        with pytest.raises(skainet.ModelFileError, match="not finite"):
            call([5, 77, 6])
    assert [t for chunk in neighbour for t in chunk.tokens] == model.generate(
        [5, 6], **options
    ).tokens


HUGE = "the quick brown fox " * 400_000


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.generate(HUGE),
        lambda model: model.chat(HUGE),
        lambda model: model.chat([{"role": "user", "content": [{"type": "text", "text": HUGE}]}]),
        lambda model: model.chat([{"role": "user", "content": HUGE[:8000]}] * 1000),
        lambda model: model.choose(HUGE, ["a", "b"]),
        lambda model: model.score(HUGE, ["a"]),
        lambda model: model.score("a", [HUGE]),
    ],
)
def test_a_huge_prompt_is_refused_from_its_beginning(chat_model, record_tokenizing, call):
    model, seen = chat_model(context=64), record_tokenizing()
    with pytest.raises(skainet.ContextLengthError, match=r"well over \d+ tokens.*is 64 tokens"):
        call(model)
    assert 0 < sum(map(len, seen)) < len(HUGE) / 50


def test_a_long_prompt_is_counted_exactly(model):
    text = HUGE[:500_000]
    with pytest.raises(
        skainet.ContextLengthError, match=f"has {len(model.tokenizer.encode(text))} "
    ):
        model.generate(text)


def test_huge_reasoning_that_the_template_drops_is_no_obstacle(chat_model):
    history = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": f"<think>{HUGE[:1_100_000]}</think>Hello"},
        {"role": "user", "content": "Bye"},
    ]
    assert chat_model().chat(history, max_tokens=1).usage.prompt_tokens < 100


def test_an_error_in_a_batch_says_which_prompt(load, ids):
    with pytest.raises(skainet.ContextLengthError, match=r"^Prompt 2 of 3: .* 70 tokens"):
        load(context=64).generate_batch([ids(5), ids(70), ids(5)])
