"""/v1/completions and /v1/embeddings through the official client."""

import base64

import numpy as np
import openai
import pytest

import skainet


def echoed(server, prompt, **options):
    """As plain JSON: the client's types lack the null that OpenAI gives for a first token."""
    body = {"prompt": prompt, "echo": True, "logprobs": 1, "temperature": 0} | options
    return server.http.post("/v1/completions", json=body).json()["choices"][0]


def test_a_text_is_continued_for_sixteen_tokens(smol):
    answer = smol.complete("The capital of France is", logprobs=2)
    assert answer.choices[0].text.startswith(" Paris")
    assert answer.usage.completion_tokens == 16
    assert "".join(answer.choices[0].logprobs.tokens) == answer.choices[0].text


def test_prompts_and_their_answers_keep_their_order(tiny):
    prompts = [[5, 6, 7], [8, 9]]
    answer = tiny.complete(prompts, n=2, temperature=0)
    singles = [tiny.complete(prompt, temperature=0).choices[0].text for prompt in prompts]
    assert [choice.index for choice in answer.choices] == [0, 1, 2, 3]
    assert [choice.text for choice in answer.choices] == [singles[0]] * 2 + [singles[1]] * 2
    assert answer.usage.prompt_tokens == 5


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_echo_scores_a_prompt_as_harnesses_expect(smol, smol_file, max_tokens):
    with skainet.load(smol_file) as model:
        context, ending = map(model.tokenizer.encode, ["The capital of France is", " Paris."])
        (expected,) = model.score(context, [ending])
    logprobs = echoed(smol, context + ending, max_tokens=max_tokens)["logprobs"]
    values = logprobs["token_logprobs"]
    assert len(values) == len(context + ending) + max_tokens
    assert values[0] is logprobs["top_logprobs"][0] is None
    assert values[len(context) :][: len(ending)] == pytest.approx(expected.token_logprobs)
    assert max(logprobs["top_logprobs"][len(context)].values()) == values[len(context)]


def test_a_harness_gets_its_last_entry_even_if_that_ends_the_turn(smol, real_model):
    prompt = real_model.tokenizer.encode("The capital of France is Paris.")
    bias = {str(min(real_model.eos_ids)): 100}
    choice = echoed(smol, prompt, max_tokens=1, logit_bias=bias)
    assert len(choice["logprobs"]["token_logprobs"]) == len(prompt) + 1
    assert choice["text"] == "The capital of France is Paris."


def test_offsets_count_characters(smol):
    choice = echoed(smol, "Héllo 🦜 wörld", max_tokens=3)
    pairs = zip(choice["logprobs"]["tokens"], choice["logprobs"]["text_offset"], strict=True)
    assert choice["text"].startswith("Héllo 🦜 wörld")
    for token, offset in pairs:
        assert token.startswith("bytes:") or choice["text"][offset:].startswith(token)


def test_offsets_pass_over_the_bos_and_space_that_a_tokenizer_adds(tiny):
    choice = echoed(tiny, "the cat", max_tokens=0)
    last, offset = choice["logprobs"]["tokens"][-1], choice["logprobs"]["text_offset"][-1]
    assert (choice["text"], choice["text"][offset:]) == ("the cat", last)


@pytest.mark.filterwarnings("ignore:deprecated")
def test_a_stream_has_the_same_text(smol):
    options = {"echo": True, "max_tokens": 5}
    lenient = openai.OpenAI(
        base_url=smol.client.base_url, api_key="unused"
    )  # of finish_reason null
    chunks = list(
        lenient.completions.create(model="any", prompt="One, two,", stream=True, **options)
    )
    whole = smol.complete("One, two,", **options).choices[0]
    assert "".join(chunk.choices[0].text for chunk in chunks) == whole.text
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * 4 + ["length"]


def test_embeddings_are_those_of_the_python_api(smol, encoder):
    texts = [f"Sentence {i}. " * 30 for i in range(16)]  # more than one batch
    answer = smol.client.embeddings.create(model="any", input=texts, encoding_format="float")
    assert [entry.index for entry in answer.data] == list(range(16))
    np.testing.assert_array_equal([entry.embedding for entry in answer.data], encoder.embed(texts))
    assert answer.usage.prompt_tokens == sum(len(encoder.tokenizer.encode(text)) for text in texts)


def test_embeddings_as_base64(smol, encoder):
    body = {"input": encoder.tokenizer.encode("A cat."), "encoding_format": "base64"}
    (entry,) = smol.http.post("/v1/embeddings", json=body).json()["data"]
    vector = np.frombuffer(base64.b64decode(entry["embedding"]), "<f4")
    np.testing.assert_array_equal(vector, encoder.embed("A cat.")[0])
    usual = openai.OpenAI(base_url=smol.client.base_url, api_key="unused")
    assert usual.embeddings.create(model="any", input="A cat.").data[0].embedding == list(vector)


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("embeddings", {"input": ["fine", "word " * 999]}, "input[1] has 1001 tokens"),
        ("embeddings", {"input": "A cat.", "dimensions": 385}, "384 dimensions"),
        ("embeddings", {"input": []}, "none empty"),
        ("embeddings", {"input": [[32, 8415, 13]]}, "check_embedding_ctx_length=False"),
    ],
)
def test_what_an_encoder_refuses(smol, path, body, words):
    response = smol.http.post(f"/v1/{path}", json=body)
    assert response.status_code == 400
    assert words in response.json()["error"]["message"]


def test_a_huge_prompt_is_refused_before_it_is_all_tokenized(tiny):
    with pytest.raises(openai.BadRequestError, match="well over"):
        tiny.complete("a b " * 300_000, echo=True, logprobs=1)


def test_a_long_text_is_cut_by_a_field_or_a_flag(smol, serving, encoder):
    text = "word " * 999
    expected = encoder.embed(text, truncate=True)[0]
    cut = smol.http.post("/v1/embeddings", json={"input": text, "truncate": True}).json()
    np.testing.assert_array_equal(cut["data"][0]["embedding"], expected)
    assert cut["usage"]["prompt_tokens"] == encoder.context_length
    as_in_vllm = {"input": text, "truncate_prompt_tokens": -1}
    assert smol.http.post("/v1/embeddings", json=as_in_vllm).json() == cut
    with serving(encoder.path, "--truncate") as server:
        assert (
            server.http.post("/v1/embeddings", json={"input": text}).json()["data"] == cut["data"]
        )
        refusal = server.http.post("/v1/completions", json={"prompt": "A cat"})
        assert (refusal.status_code, "embedding model" in refusal.text) == (400, True)


def test_a_prompt_is_its_callers_own_template(smol, real_model):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    ids = real_model.apply_chat_template(messages)
    prompt = real_model.tokenizer.decode(ids, special=True)
    answer = smol.complete(prompt)
    assert answer.usage.prompt_tokens == len(ids)
    assert answer.choices[0].text.startswith("The capital of France is Paris.")
    assert smol.complete(prompt, extra_body={"special": False}).usage.prompt_tokens > len(ids)
    scored = echoed(smol, prompt, max_tokens=0)["logprobs"]
    assert len(scored["tokens"]) == len(ids)
    assert all(map(prompt.startswith, scored["tokens"], scored["text_offset"]))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        {"prompt": [5] * 4000, "echo": True, "logprobs": 64, "n": 8, "max_tokens": 1},
        {"prompt": [[5] * 4000] * 8, "echo": True, "logprobs": 64, "max_tokens": 0},
        {"prompt": [5], "logprobs": 64, "n": 256, "max_tokens": 4000},
    ],
    ids=["n", "prompts", "tokens"],
)
def test_a_response_has_a_bounded_size(tiny, body, stream):
    response = tiny.http.post("/v1/completions", json=body | {"stream": stream})
    assert (response.status_code, response.json()["error"]["code"]) == (400, "response_too_large")
