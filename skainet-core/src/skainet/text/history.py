"""Tools, calls and results, rewritten for templates that cannot take them as they are."""

import json
import re
import zlib

from skainet.text.calls import Pythonic
from skainet.text.messages import Json

_INSTRUCTION = """You can call these functions:
<tools>
{tools}
</tools>
To call one, reply in this form:
<tool_call>
{{"name": "the function's name", "arguments": {{"a parameter": "its value"}}}}
</tool_call>"""


def call_id(data: bytes) -> str:
    """Nine letters and digits, the only form that Mistral's templates accept."""
    return f"c{zlib.crc32(data):08x}"


def with_short_ids(messages: list[Json]) -> list[Json]:
    """Other models' call ids, such as OpenAI's, in the form of `call_id`."""

    def shortened(entry: Json, key: str) -> Json:
        given = str(entry.get(key, ""))
        is_short = re.fullmatch("[a-zA-Z0-9]{9}", given)
        return entry | {key: given if is_short else call_id(given.encode())}

    def rewritten(message: Json) -> Json:
        if "tool_calls" in message:
            return message | {"tool_calls": [shortened(c, "id") for c in message["tool_calls"]]}
        return shortened(message, "tool_call_id") if message["role"] == "tool" else message

    return list(map(rewritten, messages))


def with_tools_as_text(messages: list[Json], tools: list[Json]) -> list[Json]:
    """For a template that knows no tools: all of it goes into the content, in Hermes's tags."""
    result: list[Json] = []
    after_result = False
    for message in messages:
        content, is_result = message["content"], message["role"] == "tool"
        if is_result:
            response = f"<tool_response>\n{content}\n</tool_response>"
            message = {"role": "user", "content": response}
        elif "tool_calls" in message:
            calls = (
                f"<tool_call>\n{_json(c['function'])}\n</tool_call>" for c in message["tool_calls"]
            )
            message = {
                "role": message["role"],
                "content": "\n".join([content, *calls]).lstrip("\n"),
            }
        if after_result and message["role"] == "user":  # many templates insist that roles alternate
            message = {
                "role": "user",
                "content": f"{result.pop()['content']}\n{message['content']}",
            }
        after_result = is_result
        result.append(message)
    if tools:
        instruction = _INSTRUCTION.format(tools="\n".join(map(_json, tools)))
        result[0] = result[0] | {"content": f"{instruction}\n\n{result[0]['content']}"}
    return result


def with_calls_as_text(messages: list[Json], form: Pythonic) -> list[Json]:
    """For LFM2's template, which lists the tools but leaves it to us to write the calls."""

    def rewritten(message: Json) -> Json:
        if "tool_calls" not in message:
            return message
        calls = [(c["function"]["name"], c["function"]["arguments"]) for c in message["tool_calls"]]
        text = f"{form.opener}{form.written(calls)}{form.closer}"
        return message | {"content": text + message["content"]}

    return list(map(rewritten, messages))


def _json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)
