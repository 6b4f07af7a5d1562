"""/v1/responses through the official client, which checks each object against its types."""

import json
from typing import Literal

import openai
import pydantic
import pytest

from server.scripted import ANSWER, ARGUMENTS, GREETING, RESULT, THOUGHT, WEATHER
from skainet_cli.server import store

TOOLS = [{"type": "function", "strict": False, **WEATHER}]


def whole(server, **options):
    return server.client.responses.create(**options)


def streamed(server, **options):
    with server.client.responses.stream(**options) as stream:
        events = list(stream)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[0].type == "response.created"
    response = events[-1].response
    done = [event.item.id for event in events if event.type == "response.output_item.done"]
    assert done == [item.id for item in response.output]
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert "".join(deltas) == response.output_text
    return response


both_ways = pytest.mark.parametrize("how", [whole, streamed])


@both_ways
def test_the_answer_is_that_of_a_chat(smol, how):
    question, system = "What is the capital of France?", "Be brief."
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    chat = smol.client.chat.completions.create(model="any", messages=messages)
    response = how(smol, model="any", instructions=system, input=question)
    assert (response.status, response.output_text) == ("completed", chat.choices[0].message.content)
    assert response.usage.input_tokens == chat.usage.prompt_tokens
    assert response.usage.output_tokens == chat.usage.completion_tokens


@both_ways
def test_an_answer_that_is_cut_off(smol, how):
    include = ["message.output_text.logprobs"]
    response = how(smol, model="any", input="Tell a story.", max_output_tokens=2, include=include)
    assert response.status == "incomplete"
    assert response.incomplete_details.reason == "max_output_tokens"
    assert "".join(e.token for e in response.output[0].content[0].logprobs) == response.output_text


@both_ways
def test_reasoning_is_an_item(fleet, how):
    response = how(fleet, model="thinker", input="Hi", reasoning={"effort": "high"})
    assert (response.output[0].content[0].text, response.output_text) == (THOUGHT, GREETING)
    assert response.usage.output_tokens_details.reasoning_tokens


def test_structured_output(smol):
    class Capital(pydantic.BaseModel):
        city: Literal["Paris", "Rome"]

    response = smol.client.responses.parse(
        model="any", input="What is the capital of France?", text_format=Capital
    )
    assert response.output_parsed == Capital(city="Paris")


@both_ways
@pytest.mark.parametrize("history", ["items", "id", "references"])
def test_a_tool_loop(fleet, how, history):
    question = {"role": "user", "content": "Weather?"}
    first = how(fleet, model="caller", input=[question], tools=TOOLS)
    (call,) = first.output
    assert (call.name, json.loads(call.arguments)) == ("weather", ARGUMENTS)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}
    items = [question, call.to_dict(), result]
    later = {
        "items": {"input": items},
        "id": {"input": [result], "previous_response_id": first.id},
        "references": {"input": [question, {"type": "item_reference", "id": call.id}, result]},
    }
    second = how(fleet, model="caller", tools=TOOLS, **later[history])
    assert second.output_text == ANSWER
    expected = whole(fleet, model="caller", tools=TOOLS, input=items)
    assert second.usage.input_tokens == expected.usage.input_tokens


@both_ways
@pytest.mark.parametrize(("parallel", "n_calls"), [(True, 2), (False, 1)])
def test_text_and_parallel_calls(fleet, how, parallel, n_calls):
    response = how(fleet, model="twice", input="Go.", tools=TOOLS, parallel_tool_calls=parallel)
    assert [item.type for item in response.output] == ["message"] + ["function_call"] * n_calls


def test_a_response_is_kept_unless_it_is_not_to_be(fleet):
    responses = fleet.client.responses
    kept, unkept = (responses.create(model="plain", input="Hi", store=s) for s in (True, False))
    assert responses.retrieve(kept.id) == kept
    responses.delete(kept.id)
    for response in (kept, unkept):
        with pytest.raises(openai.NotFoundError, match="not found"):
            responses.create(model="plain", input="Hi", previous_response_id=response.id)


def test_the_store_drops_the_least_recently_used(monkeypatch):
    monkeypatch.setattr(store, "MAX_BYTES", 3000)
    kept, third = store.ResponseStore(), {"text": "a" * (store.MAX_BYTES // 3)}
    for key in "ab":
        kept.put(key, third)
    kept.get("a")
    kept.put("c", third)
    kept.put("d", {"text": "a" * store.MAX_BYTES})
    assert [key for key in "abcd" if kept.get(key)] == ["a", "c"]


def test_a_request_like_codexs_reuses_its_prefix(fleet):
    def message(role, text):
        return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}

    tools = [*TOOLS, *(TOOLS[0] | {"name": f"tool_{i}"} for i in range(20))]
    tools += [{"type": "web_search"}, {"type": "custom", "name": "apply_patch"}]
    request = {
        "model": "caller",
        "instructions": "You are a coding agent. " * 200,
        "tools": tools,
        "parallel_tool_calls": False,
        "reasoning": {"effort": "medium", "summary": "auto"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "session",
        "text": {"verbosity": "low"},
        "extra_body": {"client_metadata": {"turn": "1"}},
    }
    items = [message("developer", "Ask first."), message("user", "cwd: /"), message("user", "Go.")]
    first = streamed(fleet, input=items, **request)
    (call,) = first.output
    items += [
        {"type": "reasoning", "summary": [], "encrypted_content": "abc"},
        call.to_dict(),
        {"type": "function_call_output", "call_id": call.call_id, "output": RESULT},
    ]
    second = streamed(fleet, input=items, **request)
    assert second.output_text == ANSWER
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens - 1 > 8000
    assert fleet.log.count("Tools of the type 'custom' cannot be run") == 1
