"""/v1/messages through the official client, which checks each object against its types."""

import re

import anthropic
import pytest

from server.scripted import ANSWER, ARGUMENTS, GREETING, RESULT, SCHEMA, THOUGHT

TOOLS = [{"name": "weather", "description": "The weather in a city.", "input_schema": SCHEMA}]
FRANCE = [{"role": "user", "content": "What is the capital of France?"}]


def whole(server, model="any", messages=FRANCE, max_tokens=50, **options):
    with server.anthropic() as client:
        return client.messages.create(
            model=model, messages=messages, max_tokens=max_tokens, **options
        )


def streamed(server, model="any", messages=FRANCE, max_tokens=50, **options):
    options |= {"model": model, "messages": messages, "max_tokens": max_tokens}
    with server.anthropic() as client, client.messages.stream(**options) as stream:
        return stream.get_final_message()


def n_input(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


def with_result(messages, reply):
    result = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": RESULT}
    turn = {"role": "assistant", "content": [block.to_dict() for block in reply.content]}
    return [*messages, turn, {"role": "user", "content": [result]}]


both_ways = pytest.mark.parametrize("how", [whole, streamed])


@both_ways
def test_the_answer_is_that_of_a_chat(smol, how):
    system = "Be brief."
    messages = [{"role": "system", "content": system}, *FRANCE]
    chat = smol.client.chat.completions.create(model="any", messages=messages)
    message = how(smol, system=system)
    assert [block.text for block in message.content] == [chat.choices[0].message.content]
    assert message.stop_reason == "end_turn"
    assert message.usage.output_tokens == chat.usage.completion_tokens
    counted = smol.anthropic().messages.count_tokens(model="any", system=system, messages=FRANCE)
    assert n_input(message) == counted.input_tokens == chat.usage.prompt_tokens


@both_ways
def test_why_it_stopped(smol, how):
    message = how(smol, stop_sequences=["never", " France"])
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", " France")
    assert how(smol, max_tokens=1).stop_reason == "max_tokens"


def test_a_last_message_of_the_assistant_is_continued(smol):
    messages = [*FRANCE, {"role": "assistant", "content": "The capital of France is"}]
    assert whole(smol, messages=messages, max_tokens=1).content[0].text == " Paris"


@both_ways
def test_thinking_is_a_block(fleet, how):
    thought, text = how(fleet, "thinker", thinking={"type": "adaptive"}).content
    assert (thought.thinking, text.text) == (THOUGHT, GREETING)


def test_structured_output(smol):
    config = {"format": {"type": "json_schema", "schema": {"enum": [41]}}}
    assert whole(smol, output_config=config).content[0].text == "41"


@both_ways
def test_a_tool_loop(fleet, how):
    first = how(fleet, "caller", tools=TOOLS)
    (call,) = first.content
    assert (first.stop_reason, call.name, call.input) == ("tool_use", "weather", ARGUMENTS)
    assert how(fleet, "caller", with_result(FRANCE, first), tools=TOOLS).content[0].text == ANSWER


@both_ways
@pytest.mark.parametrize("choice", [{"type": "any"}, {"type": "tool", "name": "weather"}])
def test_a_call_can_be_required(smol, how, choice):
    schema = SCHEMA | {"properties": {"city": {"enum": ["Paris"]}}, "additionalProperties": False}
    message = how(smol, tools=[TOOLS[0] | {"input_schema": schema}], tool_choice=choice)
    assert message.content[-1].input == {"city": "Paris"}


def test_errors_have_anthropics_form_and_wording(fleet):
    with pytest.raises(anthropic.BadRequestError) as caught:
        whole(fleet, "plain", [{"role": "user", "content": "a" * 20_000}])
    error = anthropic.types.ErrorResponse(**caught.value.body).error
    assert re.match(r"prompt is too long: 20\d\d\d tokens > \d+ maximum", error.message)
    with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
        streamed(fleet, "absent")


def test_models_are_listed(fleet, scripted_folders):
    assert [model.id for model in fleet.anthropic().models.list()] == list(scripted_folders)


def test_a_request_like_claude_codes_reuses_its_prefix(fleet):
    def turn(stamp, messages):
        header = f"x-anthropic-billing-header: cc_version=2.1.{stamp}; cch={stamp};"
        cached = {"cache_control": {"type": "ephemeral"}}
        return streamed(
            fleet,
            "caller",
            messages,
            max_tokens=32000,
            system=[
                {"type": "text", "text": header},
                {"type": "text", "text": "You are a coding agent. " * 200} | cached,
            ],
            tools=[
                *(TOOLS[0] | {"name": f"tool_{i}"} for i in range(20)),
                TOOLS[0] | cached,
                {"type": "web_search_20250305", "name": "web_search"},
            ],
            metadata={"user_id": "user_1_session_2"},
            thinking={"type": "enabled", "budget_tokens": 31999},
            extra_body={"temperature": 0, "context_management": {"edits": []}},
            extra_query={"beta": "true"},
        )

    first = turn("a5145", FRANCE)
    second = turn("0be77", with_result(FRANCE, first))
    assert second.content[0].text == ANSWER
    assert second.usage.cache_read_input_tokens >= n_input(first) - 1 > 8000
