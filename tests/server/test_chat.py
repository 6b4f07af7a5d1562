"""/v1/chat/completions through the official client."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal

import openai
import pydantic
import pytest

import needs
import skainet
from manual.pages import blocks
from server.scripted import ANSWER, ARGUMENTS, RESULT, WEATHER

FRANCE = "What is the capital of France?"


class Weather(pydantic.BaseModel):
    city: Literal["Paris", "Rome"]


def user(content):
    return [{"role": "user", "content": content}]


def ask(server, content=FRANCE, **options):
    options = {"model": "any", "max_tokens": 12} | options
    return server.client.chat.completions.create(messages=user(content), **options)


def assembled(server, content=FRANCE, **options):
    """A stream, as the client's own helper puts it together."""
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    for chunk in ask(server, content, stream=True, **options):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def test_the_answer_is_that_of_the_python_api(smol, smol_file):
    with skainet.load(smol_file) as model:
        expected = model.chat(FRANCE, temperature=0)
    answer = ask(smol, max_tokens=None)
    assert "Paris" in expected.text
    assert answer.choices[0].message.content == expected.text
    assert answer.choices[0].finish_reason == "stop"
    assert answer.usage.prompt_tokens == expected.usage.prompt_tokens
    assert answer.usage.completion_tokens == len(expected.tokens)
    assert answer.model == smol_file.name == smol.client.models.list().data[0].id


def test_the_manuals_example(smol, capsys):
    example = blocks(needs.ROOT / "docs" / "server.md", "python")[0]
    exec(example.replace("http://127.0.0.1:8000", smol.url), {})
    assert "Paris" in capsys.readouterr().out


def test_sixteen_streams_at_once_equal_sixteen_single_calls(smol):
    def options(i):
        return {"content": f"Tell a story of {i} cats.", "temperature": 0.8, "seed": i}

    with ThreadPoolExecutor(16) as pool:
        together = list(pool.map(lambda i: assembled(smol, **options(i)).choices[0], range(16)))
    alone = [ask(smol, **options(i)).choices[0] for i in range(16)]
    assert [(c.message.content, c.finish_reason) for c in together] == [
        (c.message.content, c.finish_reason) for c in alone
    ]
    assert len({choice.message.content for choice in alone}) > 8


def test_usage_comes_last_and_only_on_request(smol):
    assert not any(chunk.usage for chunk in ask(smol, stream=True))
    *chunks, last = ask(smol, stream=True, stream_options={"include_usage": True})
    assert chunks[0].choices[0].delta.role == "assistant"
    assert [bool(chunk.choices[0].finish_reason) for chunk in chunks[-2:]] == [False, True]
    assert last.choices == []
    assert last.usage.total_tokens == ask(smol).usage.total_tokens
    assert last.usage.prompt_tokens_details.cached_tokens >= last.usage.prompt_tokens - 1


def test_n_answers_differ_and_a_seed_repeats_them(smol):
    options = {"content": "Invent a name.", "n": 3, "seed": 5, "temperature": 1.2}
    whole = ask(smol, **options)
    texts = [choice.message.content for choice in whole.choices]
    assert len(set(texts)) == 3
    assert [choice.message.content for choice in assembled(smol, **options).choices] == texts
    assert whole.usage.prompt_tokens == ask(smol, "Invent a name.").usage.prompt_tokens


def test_stop_and_max_completion_tokens(smol):
    assert ask(smol, stop=[" France"]).choices[0].message.content == "The capital of"
    cut = ask(smol, max_completion_tokens=2)
    assert (cut.choices[0].finish_reason, cut.usage.completion_tokens) == ("length", 2)


def test_content_may_come_in_parts(smol):
    parts = [{"type": "text", "text": FRANCE[:10]}, {"type": "text", "text": FRANCE[10:]}]
    assert ask(smol, parts).choices == ask(smol).choices


def test_logprobs_spell_the_answer_whole_or_streamed(smol):
    options = {"logprobs": True, "top_logprobs": 3, "extra_body": {"regex": "Oui 🦜"}}
    choice = ask(smol, **options).choices[0]
    entries = choice.logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == "Oui 🦜"
    assert all(len(e.top_logprobs) == 3 and e.logprob <= e.top_logprobs[0].logprob for e in entries)
    chunks = [chunk.choices[0].logprobs for chunk in ask(smol, stream=True, **options)]
    assert [entry for part in chunks if part for entry in part.content] == entries


def test_response_formats(smol):
    parsed = smol.client.chat.completions.parse(
        model="any", messages=user(FRANCE), response_format=Weather
    )
    assert parsed.choices[0].message.parsed == Weather(city="Paris")
    free = ask(smol, response_format={"type": "json_object"})
    assert free.choices[0].message.content.startswith("{")


@pytest.mark.parametrize(
    "choice", ["required", {"type": "function", "function": {"name": "Weather"}}]
)
def test_a_tool_is_called_and_its_result_taken(smol, choice):
    question, tools = "How is the weather in Rome?", [openai.pydantic_function_tool(Weather)]
    options = {"tools": tools, "tool_choice": choice, "max_tokens": 60}
    answer = ask(smol, question, **options).choices[0]
    (call,) = answer.message.tool_calls
    assert answer.finish_reason == "tool_calls"
    Weather(**json.loads(call.function.arguments))
    (streamed,) = assembled(smol, question, **options).choices[0].message.tool_calls
    assert (streamed.id, streamed.function.arguments) == (call.id, call.function.arguments)
    result = {"role": "tool", "tool_call_id": call.id, "content": "Sunny"}
    follow_up = smol.client.chat.completions.create(
        model="any", messages=[*user(question), answer.message, result], max_tokens=4
    )
    assert follow_up.choices[0].message.content


def test_a_strict_tool_leaves_the_model_free_to_answer(smol):
    options = {"messages": user(FRANCE), "tools": [openai.pydantic_function_tool(Weather)]}
    answer = smol.client.chat.completions.parse(model="any", stop=["\n", "."], **options)
    assert answer.choices[0].message.content


@pytest.mark.parametrize("strict", [True, False])
def test_only_a_strict_tool_is_held_to_its_schema(smol, strict):
    tool = openai.pydantic_function_tool(Weather)
    tool["function"] = {**tool["function"], "strict": strict}
    question = user("Weather in Oslo?")
    to_copy = {"function": {"name": "Weather", "arguments": '{"city": "Oslo"}'}}
    messages = [*question, {"role": "assistant", "tool_calls": [to_copy]}, *question]
    with smol.client.chat.completions.stream(
        model="any", messages=messages, tools=[tool], max_tokens=40
    ) as stream:
        (call,) = stream.get_final_completion().choices[0].message.tool_calls
    assert (json.loads(call.function.arguments)["city"] in ("Paris", "Rome")) == strict


@pytest.mark.parametrize("how", [ask, assembled])
@pytest.mark.parametrize(("parallel", "n_calls"), [(True, 2), (False, 1)])
def test_parallel_tool_calls(fleet, how, parallel, n_calls):
    tools = [{"type": "function", "function": WEATHER}]
    answer = how(fleet, model="twice", tools=tools, parallel_tool_calls=parallel)
    calls = answer.choices[0].message.tool_calls
    assert [json.loads(call.function.arguments) for call in calls] == [ARGUMENTS] * n_calls
    assert len({call.id for call in calls}) == n_calls


@pytest.mark.parametrize("how", [ask, assembled])
def test_reasoning_has_its_own_field(tiny, how):
    options = {"seed": 1, "extra_body": {"ignore_eos": True}}
    thinking = how(tiny, reasoning_effort="high", **options).choices[0].message
    assert thinking.reasoning_content
    assert not thinking.content
    direct = how(tiny, reasoning_effort="none", **options).choices[0].message
    assert direct.content
    assert not hasattr(direct, "reasoning_content")


def test_the_last_message_can_be_continued(smol):
    messages = [*user(FRANCE), {"role": "assistant", "content": "The capital of France is"}]
    answer = smol.client.chat.completions.create(
        model="any", messages=messages, max_tokens=1, extra_body={"continue_final_message": True}
    )
    assert answer.choices[0].message.content == " Paris"


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_effort": "high"},
        {"reasoning": {"effort": "high"}},
        {"think": "high"},
        {"chat_template_kwargs": {"reasoning_effort": "high"}},
    ],
    ids=str,
)
def test_an_effort_reaches_the_template(fleet, fields):
    def count(extra):
        body = {"model": "effort", "messages": user("Hi")} | extra
        return fleet.http.post("/v1/chat/completions", json=body).json()["usage"]["prompt_tokens"]

    assert count(fields) - count({}) == len("high")


def test_a_schema_may_stand_beside_the_type(smol):
    answer = ask(smol, response_format={"type": "json_object", "schema": {"enum": [41]}})
    assert answer.choices[0].message.content == "41"


def test_max_tokens_of_minus_one_is_no_limit(smol):
    assert ask(smol, max_tokens=-1).choices[0].finish_reason == "stop"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_older_functions_finish_a_loop(fleet):
    create = partial(fleet.client.chat.completions.create, model="caller", functions=[WEATHER])
    choice = create(messages=user("Go.")).choices[0]
    call = choice.message.function_call
    assert (choice.finish_reason, call.name) == ("function_call", "weather")
    *parts, _ = (c.choices[0].delta for c in create(messages=user("Go."), stream=True))
    assert "".join(part.function_call.arguments for part in parts) == call.arguments
    result = {"role": "function", "name": "weather", "content": RESULT}
    answer = create(messages=[*user("Go."), choice.message, result])
    assert answer.choices[0].message.content == ANSWER


def test_arguments_stream_in_pieces(smol):
    tools = [openai.pydantic_function_tool(Weather)]
    chunks = ask(smol, "Rome?", tools=tools, tool_choice="required", max_tokens=60, stream=True)
    pieces = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]
    assert len(pieces) > 1
    assert [bool(piece.id) for piece in pieces] == [True] + [False] * (len(pieces) - 1)
    Weather(**json.loads("".join(piece.function.arguments for piece in pieces)))


def test_an_answer_that_breaks_its_schema_is_an_error(fleet):
    schema = {"name": "set", "schema": {"type": "array", "uniqueItems": True}}
    as_a_set = {"response_format": {"type": "json_schema", "json_schema": schema}}
    with pytest.raises(openai.BadRequestError, match="uniqueItems"):
        ask(fleet, model="repeater", **as_a_set)
    with pytest.raises(openai.APIError, match="uniqueItems"):
        assembled(fleet, model="repeater", **as_a_set)
    assert ask(fleet, model="repeater").choices[0].message.content == "[1, 1]"
