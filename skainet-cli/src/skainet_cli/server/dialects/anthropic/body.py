"""The body of a request for a message, and its blocks as messages in OpenAI's form."""

import json
import re
from typing import Any, Literal

from skainet_cli.messages import (
    base64_image_part,
    function_tool,
    image_part,
    is_answer_start,
    text_part,
    tool_call,
    tool_result,
)
from skainet_cli.server.bodies import Body, Sampling
from skainet_cli.server.dialects.fields import Reasoning, ResponseFormat
from skainet_cli.server.errors import invalid
from skainet_cli.server.request import Chat, GenerationRequest, function_tools
from skainet_cli.server.wire import Json

_BILLING_HEADER = re.compile(r"\Ax-anthropic-billing-header:(?: ?\w+=[^;\n]*;)*\s*")
"""Claude Code starts its system prompt with this. It is addressed to a server and changes with
every request, so a prompt that kept it would never find its prefix cached."""


class ToolChoice(Body):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False

    def for_openai(self) -> str | Json:
        if self.type == "tool":
            return {"type": "function", "function": {"name": self.name}}
        return "required" if self.type == "any" else self.type


class OutputConfig(Body):
    effort: str | None = None
    format: ResponseFormat | None = None


class MessagesBody(Sampling):
    model: str = ""
    messages: list[Any]
    system: str | list[Any] = ""
    stream: bool = False
    tools: list[Json] = []
    tool_choice: ToolChoice = ToolChoice()
    thinking: Reasoning = Reasoning(type="disabled")
    output_config: OutputConfig = OutputConfig()
    output_format: ResponseFormat = ResponseFormat()
    chat_template_kwargs: Json | None = None
    metadata: Json = {}

    def chat(self) -> Chat:
        """The conversation. A last message of the assistant's is the start of the answer."""
        messages = self._system()
        for index, message in enumerate(self.messages):
            messages += _messages(message, f"messages[{index}]")
        last = messages[-1] if messages else {}
        return Chat(
            messages,
            [function_tool(tool, "input_schema") for tool in function_tools(self.tools, "custom")],
            self.tool_choice.for_openai(),
            self.thinking.setting() and (self.output_config.effort or True),
            self.chat_template_kwargs,
            continue_final_message=is_answer_start(last),
        )

    def request(self) -> GenerationRequest:
        options = self.options(self.metadata.get("user_id"))
        options |= (self.output_config.format or self.output_format).options("output_config")
        return GenerationRequest(self.model, options, self.stream, self.chat())

    def _system(self) -> list[Json]:
        parts = _parts(self.system, "system")
        if parts and "text" in parts[0]:
            parts[0] = text_part(_BILLING_HEADER.sub("", parts[0]["text"]))
        is_blank = all(part.get("text") == "" for part in parts)
        return [] if is_blank else [{"role": "system", "content": parts}]


def _messages(given: object, where: str) -> list[Json]:
    """One turn: a message for each result of a tool, then one for the rest."""
    if not (isinstance(given, dict) and "content" in given):
        raise invalid(where, "it must have a role and content")
    results = []
    message: Json = {"role": given.get("role"), "content": []}
    for block in _blocks(given["content"]):
        match block:
            case {"type": "thinking", "thinking": str(text)}:
                message["reasoning_content"] = message.get("reasoning_content", "") + text
            case {"type": "redacted_thinking"}:
                pass  # which only its vendor can read
            case {"type": str(kind), "name": name} if kind.endswith("tool_use"):
                call = tool_call(block.get("id"), name, block.get("input"))
                message.setdefault("tool_calls", []).append(call)
            case {"type": "tool_result"}:
                failed = [text_part("Error: ")] if block.get("is_error") else []
                content = failed + _parts(block.get("content") or "", where)
                results.append(tool_result(block.get("tool_use_id"), content or ""))
            case _:
                message["content"] += _parts([block], where)
    is_empty = not (message["content"] or "tool_calls" in message)
    return results if results and is_empty else [*results, message]


def _blocks(content: object) -> list[Any]:
    return content if isinstance(content, list) else [content]


def _parts(content: object, where: str) -> list[Json]:
    parts = []
    for block in _blocks(content):
        match block:
            case str(text) | {"type": "text", "text": str(text)}:
                parts.append(text_part(text))
            case {"type": "image", "source": {"data": data}}:
                parts.append(base64_image_part(data))
            case {"type": "image", "source": {"url": url}}:
                parts.append(image_part(url))
            case {"type": "image" | "image_url"}:
                parts.append(block)
            case {"type": "document", "source": {"type": "text", "data": str(text)}}:
                heading = [str(block[key]) for key in ("title", "context") if block.get(key)]
                parts.append(text_part("\n".join([*heading, text, ""])))
            case {"type": "document"}:
                raise invalid(where, "a document must be plain text")
            case {"type": str(kind)} if kind != "text":  # such as a search's result
                parts.append(text_part(json.dumps(block, ensure_ascii=False)))
            case _:
                raise invalid(where, "its content must be a string or blocks")
    return parts
