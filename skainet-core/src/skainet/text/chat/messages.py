"""OpenAI-style messages and tools, checked and put into the form that templates expect."""

import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from skainet.errors import ArgumentError
from skainet.formats.files import quoted
from skainet.text.tokens.tokenizer import check_text

Json = dict[str, Any]
Messages = str | Sequence[Mapping[str, Any]]

MAX_DEPTH = 64
_ROLES = ("system", "developer", "user", "assistant", "tool")


def all_text(value: object, what: str) -> str:
    """Every string in JSON-like data, joined. Refuses deep nesting and lone surrogates."""
    return " ".join(texts_in(value, what))


def texts_in(value: object, what: str) -> list[str]:
    """The keys, strings and numbers in JSON-like data, each as text."""
    texts: list[str] = []

    def collect(item: object, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise ArgumentError(f"{what} are nested more than {MAX_DEPTH} levels deep.")
        if isinstance(item, str):
            check_text(item, f"A string in {what.lower()}")
            texts.append(item)
        elif isinstance(item, int | float):
            texts.append(_dumped(item, f"A number in {what.lower()}"))
        elif isinstance(item, Mapping | list | tuple):
            for inner in (*item, *item.values()) if isinstance(item, Mapping) else item:
                collect(inner, depth + 1)

    collect(value, 0)
    return texts


def json_text(value: object) -> str:
    """JSON as a prompt shows it, with no escapes for characters outside ASCII."""
    return json.dumps(value, ensure_ascii=False)


def call_id(data: bytes) -> str:
    """An id for a tool call: nine letters and digits, the only form that Mistral accepts."""
    return f"c{zlib.crc32(data):08x}"


def read_messages(messages: Messages, knows_role: Callable[[str], bool]) -> list[Json]:
    """Check the messages, and put them into the form that templates expect.

    Arguments become a dict, and keys that hold nothing go. Content becomes a string, or with
    pictures a list of strings and pictures.
    """
    if isinstance(messages, str):
        return [{"role": "user", "content": messages}]
    if not isinstance(messages, list | tuple) or not messages:
        raise ArgumentError("The messages must be a string or a list of at least one message.")
    return [_message(message, f"messages[{i}]", knows_role) for i, message in enumerate(messages)]


def _message(given: object, where: str, knows_role: Callable[[str], bool]) -> Json:
    if not isinstance(given, Mapping):
        raise ArgumentError(f"{where} must be a dict with a role and content.")
    message = {key: value for key, value in given.items() if value is not None}
    role = message["role"] = _role(message.get("role"), where, knows_role)
    if role != "assistant" and "content" not in given:
        raise ArgumentError(f"{where} has no content.")
    content = message.get("content", message.get("refusal", ""))
    is_data = role == "tool" and not isinstance(content, str) and not _is_parts(content)
    message["content"] = _dumped(content, where) if is_data else _content(content, where)
    if "reasoning" in message:
        message.setdefault("reasoning_content", message["reasoning"])
    if calls := message.pop("tool_calls", None):
        if not isinstance(calls, list | tuple):
            raise ArgumentError(f"The tool_calls of {where} must be a list.")
        message["tool_calls"] = [_call(call, f"A tool call in {where}") for call in calls]
    return message


def _role(role: object, where: str, knows_role: Callable[[str], bool]) -> str:
    if isinstance(role, str) and role.isidentifier() and knows_role(role):
        return role
    if role not in _ROLES:
        raise ArgumentError(f"The role of {where} is {quoted(role)}; use {', '.join(_ROLES)}.")
    return "system" if role == "developer" else str(role)


def _is_parts(content: object) -> bool:
    """Whether a tool's result is a list of parts. As data, it may well mention an image."""
    for part in content if isinstance(content, list | tuple) else ():
        match part:
            case {"type": "text" | "image_url"} | {"type": "image", "image": _}:
                return True
    return False


def is_picture(part: object) -> bool:
    return isinstance(part, Mapping) and part.get("type") in ("image", "image_url")


def _content(content: object, where: str) -> str | list[Any]:
    texts: list[Any] = []
    for part in content if isinstance(content, list | tuple) else [content]:
        match part:
            case str(text) | {"type": "text", "text": str(text)}:
                texts.append(text)
            case {"type": "refusal", "refusal": str(text)}:
                texts.append(text)
            case {} if is_picture(part):
                from skainet.pictures.sources import read_picture

                texts.append(read_picture(part, where))
            case {"type": str(kind)} if kind != "text":
                raise ArgumentError(
                    f"{where} has a part of type {quoted(kind)}; only text and images are read."
                )
            case _:
                raise ArgumentError(f"The content of {where} must be a string or text parts.")
    return "".join(texts) if all(isinstance(text, str) for text in texts) else texts


def _dumped(value: object, where: str) -> str:
    try:
        return json_text(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise ArgumentError(f"{where} cannot be written as JSON: {error}.") from None


def _function(entry: object, where: str) -> Json:
    """The function of a tool or a call, which may be given with or without its wrapper."""
    function = entry.get("function", entry) if isinstance(entry, Mapping) else None
    name = function.get("name") if isinstance(function, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(name, str) or not name:
        raise ArgumentError(f'{where} must be like {{"function": {{"name": ...}}}}.')
    function = {key: value for key, value in function.items() if value is not None}
    _dumped(function, where)
    return function


def _call(call: Any, where: str) -> Json:
    function = _function(call, where)
    wrapper = {"id": call["id"]} if call.get("id") else {}
    function = {"name": function["name"], "arguments": _arguments(function.get("arguments", {}))}
    return wrapper | {"type": "function", "function": function}


def _arguments(given: object) -> Json | str:
    """A dict, or the text of arguments that are no JSON object, as when they were cut off."""
    if not isinstance(given, str):
        return given if isinstance(given, dict) else json_text(given)
    try:
        arguments = json.loads(given.strip() or "{}")
    except (ValueError, RecursionError):
        return given
    return arguments if isinstance(arguments, dict) else given


def _tool(tool: object, where: str) -> Json:
    if isinstance(tool, Mapping) and (kind := tool.get("type")) not in (None, "function"):
        raise ArgumentError(f'{where} is of type {quoted(kind)}; only "function" is supported.')
    return _function(tool, where)


def read_tools(tools: object) -> list[Json]:
    """Check the tools, and give each as {"type": "function", "function": {"name": ..., ...}}."""
    if not isinstance(tools, list | tuple | None):
        raise ArgumentError("The tools must be a list of function definitions.")
    functions = [_tool(tool, f"tools[{i}]") for i, tool in enumerate(tools or ())]
    if len({function["name"] for function in functions}) < len(functions):
        raise ArgumentError("Two of the tools have the same name.")
    for function in functions:
        if not isinstance(function.get("parameters", {}), dict):
            raise ArgumentError(f"The parameters of {quoted(function['name'])} must be a schema.")
        if not isinstance(function.get("strict", False), bool):
            raise ArgumentError(f"strict must be true or false in {quoted(function['name'])}.")
    return [{"type": "function", "function": function} for function in functions]


def read_tool_choice(choice: object, names: Sequence[str]) -> Sequence[str]:
    """The tools of which the reply must call one; none if it is free not to."""
    if choice in (None, "auto", "none"):
        return ()
    if not names:
        raise ArgumentError("tool_choice asks for a call, but no tools were given.")
    match choice:
        case "required":
            return names
        case {"function": {"name": name}} | {"name": name} | str(name) if name in names:
            return [name]
    raise ArgumentError(
        f'tool_choice must be "auto", "none", "required" or one of the tools, not {quoted(choice)}.'
    )
