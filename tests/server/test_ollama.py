"""Ollama's API through its own client, and llama-server's paths."""

import json

import numpy as np
import ollama
import pytest

import needs
import skainet
from manual.pages import blocks
from server.scripted import ANSWER, ARGUMENTS, ENCODER, GREETING, RESULT, THOUGHT, WEATHER

QUESTION = "What is the capital of France?"
FRANCE = [{"role": "user", "content": QUESTION}]


def test_the_answer_is_that_of_a_chat(smol):
    client, options = smol.ollama(), {"num_ctx": 4096, "num_predict": -1, "seed": -1}
    chat = smol.client.chat.completions.create(model="any", messages=FRANCE)
    text, counts = chat.choices[0].message.content, chat.usage
    answer = client.chat("llama3:latest", FRANCE, options=options, keep_alive="5m")
    *parts, last = client.chat("any", FRANCE, stream=True)
    assert answer.message.content == "".join(part.message.content for part in parts) == text
    assert client.generate("any", QUESTION).response == text
    assert "".join(part.response for part in client.generate("any", QUESTION, stream=True)) == text
    for end in (answer, last):
        assert (end.done, end.done_reason) == (True, "stop")
        assert end.prompt_eval_count == counts.prompt_tokens
        assert end.eval_count == counts.completion_tokens
        assert 0 < end.eval_duration < end.total_duration


def test_options_format_and_logprobs(smol):
    client = smol.ollama()
    cut = client.chat("any", FRANCE, options={"num_predict": 2}, logprobs=True, top_logprobs=2)
    assert (cut.done_reason, cut.message.content) == ("length", "The capital")
    assert [(e.token, len(e.top_logprobs)) for e in cut.logprobs] == [("The", 2), (" capital", 2)]
    assert client.chat("any", FRANCE, options={"stop": [" of"]}).message.content == "The capital"
    assert client.chat("any", FRANCE, format={"enum": [41]}).message.content == "41"
    assert (
        client.generate("any", QUESTION, format="json", options={"num_predict": 1}).response[0]
        == "{"
    )
    raw = client.generate("any", "The capital of France is", raw=True, options={"num_predict": 1})
    assert raw.response == " Paris"


def test_a_context_carries_the_conversation(fleet):
    client = fleet.ollama()
    second = client.generate("plain", "More", context=client.generate("plain", "Hi").context)
    turns = zip(("user", "assistant", "user"), ("Hi", GREETING, "More"), strict=True)
    chat = client.chat("plain", [{"role": role, "content": text} for role, text in turns])
    assert second.prompt_eval_count == chat.prompt_eval_count
    with pytest.raises(ollama.ResponseError, match="earlier answer"):
        client.generate("plain", "More", context=[128006, 882])


def test_thinking_and_a_tool_loop(fleet):
    client, tools = fleet.ollama(), [{"type": "function", "function": WEATHER}]
    message = client.chat("thinker", FRANCE, think=True).message
    assert (message.thinking, message.content) == (THOUGHT, GREETING)
    message = client.chat("caller", FRANCE, tools=tools).message
    assert [call.function.arguments for call in message.tool_calls] == [ARGUMENTS]
    parts = client.chat("caller", FRANCE, tools=tools, stream=True)
    assert [call for p in parts for call in p.message.tool_calls or ()] == message.tool_calls
    result = {"role": "tool", "tool_name": "weather", "content": RESULT}
    assert client.chat("caller", [*FRANCE, message, result], tools=tools).message.content == ANSWER


def test_a_stream_is_the_default(fleet):
    response = fleet.http.post("/api/chat", json={"model": "plain", "messages": FRANCE})
    assert response.headers["content-type"] == "application/x-ndjson"
    assert [json.loads(line)["done"] for line in response.text.splitlines()] == [False, True]


def test_embedding_truncates_by_default(smol, encoder):
    client, texts = smol.ollama(), ["A cat.", "word " * 999]
    expected = encoder.embed(texts, truncate=True)
    np.testing.assert_array_equal(client.embed("any", texts).embeddings, expected)
    np.testing.assert_array_equal(client.embeddings("any", texts[0]).embedding, expected[0])
    with pytest.raises(ollama.ResponseError, match="input length exceeds the context length"):
        client.embed("any", texts, truncate=False)


def test_models_are_listed_and_shown(smol, smol_file):
    client = smol.ollama()
    chat, encoder = client.list().models
    assert (chat.model, encoder.model) == (smol_file.name, ENCODER)
    assert (chat.details.quantization_level, chat.details.parameter_size) == ("Q8_0", "134.52M")
    shown = client.show(chat.model)
    assert shown.capabilities == ["completion", "tools"]
    assert shown.modelinfo["llama.context_length"] == 8192
    assert client.show(ENCODER).capabilities == ["embedding"]
    assert smol.http.get("/api/version").json()["skainet"] == skainet.__version__
    with pytest.raises(ollama.ResponseError, match="skainet command"):
        client.pull("any")


def test_tokenize_and_detokenize(smol, real_model):
    def post(path, **body):
        return smol.http.post(path, json=body).json()

    text = "<|im_start|>Hé 🦜"
    ids = post("/tokenize", content=text)["tokens"]
    assert ids == real_model.tokenizer.encode(text, special=True)
    assert post("/detokenize", tokens=ids) == {"content": text}
    plain = post("/tokenize", content=text, parse_special=False)["tokens"]
    assert plain == real_model.tokenizer.encode(text)
    pieces = [t["piece"] for t in post("/tokenize", content=text, with_pieces=True)["tokens"]]
    assert b"".join(p.encode() if isinstance(p, str) else bytes(p) for p in pieces) == text.encode()
    assert post("/detokenize", tokens=[10**9])["error"]["code"] == 400


def test_filling_in_the_middle(fleet):
    n_tokens = len("def f(") + len("): pass") + 3
    body = {"model": "plain", "input_prefix": "def f(", "input_suffix": "): pass"}
    answer = fleet.http.post("/infill", json=body).json()
    assert (answer["content"], answer["tokens_evaluated"]) == (GREETING, n_tokens)
    lines = fleet.http.post("/infill", json=body | {"stream": True}).text.split("\n\n")[:-1]
    events = [json.loads(line.removeprefix("data: ")) for line in lines]
    assert ("".join(event["content"] for event in events), events[-1]["stop"]) == (GREETING, True)
    assert fleet.ollama().generate("plain", "def f(", "): pass").prompt_eval_count == n_tokens
    completion = fleet.complete("def f(", "plain", suffix="): pass")
    assert completion.usage.prompt_tokens == n_tokens
    assert fleet.http.post("/infill", json=body | {"model": "effort"}).status_code == 400


def test_llama_servers_own_paths(fleet):
    answer = fleet.http.post(
        "/completion", json={"prompt": "<|im_start|>a", "n_predict": -1}
    ).json()
    assert (answer["content"], answer["tokens_evaluated"]) == (GREETING, 2)
    client = fleet.client.with_options(base_url=fleet.url)
    assert client.models.list().data == fleet.client.models.list().data
    assert client.responses.create(model="plain", input="Hi").output_text == GREETING
    chat = client.chat.completions.create(
        model="plain", messages=[{"role": "user", "content": "a"}]
    )
    assert chat.choices[0].message.content == GREETING


def test_the_recipes_of_the_manual(smol, capsys):
    example = blocks(needs.ROOT / "docs" / "clients.md", "python")[0]
    exec(example.replace("http://127.0.0.1:8000", smol.url), {})
    assert capsys.readouterr().out.count("The capital of France is Paris") == 3
