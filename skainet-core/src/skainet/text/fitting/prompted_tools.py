"""Tools for a template that knows none: definitions, calls and results become plain messages.

The wording is measured by `benchmarks/tool_loops.py`. Given a result in tags, a small model
repeats its call for ever; told what to do with the result, it answers.
"""

from itertools import groupby

from skainet.text.chat.messages import Json, json_text
from skainet.text.fitting.history import result_as_text, with_results_matched

_INSTRUCTION = """You can call these functions:
<tools>
{tools}
</tools>
To call one, reply in this form:
<tool_call>
{{"name": "the function's name", "arguments": {{"a parameter": "its value"}}}}
</tool_call>"""
_ANSWER = "Use this result to answer my question in plain words."
_ANSWER_OR_CALL = (
    "Use this result to answer my question in plain words, or call another tool if you need more."
)
PROSE = r"/[^<{\[\s](.|\n)*/"
"""A reply that does not start as a call does. No wording stops a model that retries an error."""


def with_tools_as_text(messages: list[Json], tools: list[Json]) -> list[Json]:
    """Describe the tools in the first message, and write calls and results as text."""
    messages = with_calls_as_text(messages, may_call=True)
    instruction = _INSTRUCTION.format(tools="\n".join(map(json_text, tools)))
    first, *rest = messages
    if first["role"] == "assistant":
        return [{"role": "user", "content": instruction}, *messages]
    return [first | {"content": f"{instruction}\n\n{first['content']}"}, *rest]


def with_calls_as_text(messages: list[Json], *, may_call: bool = False) -> list[Json]:
    """Write calls in Hermes's tags, and each run of results as one message from the user."""
    result: list[Json] = []
    for is_results, run in groupby(with_results_matched(messages), lambda m: m["role"] == "tool"):
        if is_results:
            lines = [*map(result_as_text, run), _ANSWER_OR_CALL if may_call else _ANSWER]
            result.append({"role": "user", "content": "\n".join(lines)})
        else:
            result += map(_with_tagged_calls, run)
    return result


def is_stuck(messages: list[Json]) -> bool:
    """Whether the last calls and their results repeat earlier ones since the user last spoke."""
    rounds: list[list[object]] = []
    for message in messages:
        if "tool_calls" in message:
            rounds.append([call["function"] for call in message["tool_calls"]])
        elif message["role"] == "tool" and rounds:
            rounds[-1].append(message["content"])
        elif message["role"] == "user":
            rounds.clear()
    return messages[-1]["role"] == "tool" and bool(rounds) and rounds[-1] in rounds[:-1]


def _with_tagged_calls(message: Json) -> Json:
    if "tool_calls" not in message:
        return message
    calls = (
        f"<tool_call>\n{json_text(c['function'])}\n</tool_call>" for c in message["tool_calls"]
    )
    return {
        "role": message["role"],
        "content": "\n".join([message["content"], *calls]).lstrip("\n"),
    }
