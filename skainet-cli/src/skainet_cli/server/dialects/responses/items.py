"""The items of a conversation: finding the stored ones, and turning them into messages."""

import functools
from typing import Any

from skainet_cli.messages import image_part, text_part, tool_call, tool_result
from skainet_cli.server.errors import ApiError, invalid
from skainet_cli.server.store import ResponseStore
from skainet_cli.server.wire import Json

_BOOKKEEPING = {"type", "id", "call_id", "status", "name"}


def item_id(prefix: str, response_id: str, index: int) -> str:
    """An item's id. It names its response, so that a reference can be found in the store."""
    return f"{prefix}_{response_id.removeprefix('resp_')}_{index}"


def stored(store: ResponseStore, response_id: str) -> Json:
    """Look up a stored `response` and the `input` items that it answered, or raise a 404."""
    if not (found := store.get(response_id)):
        message = (
            f"Previous response with id {response_id[:80]!r} not found; the server keeps only "
            "recent ones, in memory, so send the whole conversation."
        )
        code, param = "previous_response_not_found", "previous_response_id"
        raise ApiError(404, message, code=code, param=param)
    return found


def conversation(
    store: ResponseStore, previous_id: str | None, given: str | list[Any]
) -> list[Any]:
    """Every item so far, with references replaced by their items."""

    @functools.cache
    def output_of(response_id: str) -> dict[str, Json]:
        return {item["id"]: item for item in stored(store, response_id)["response"]["output"]}

    items, referred = [], set()
    if previous_id:
        previous = stored(store, previous_id)
        items = previous["input"] + previous["response"]["output"]
    for item in [{"role": "user", "content": given}] if isinstance(given, str) else given:
        match item:
            case {"id": str(key), **rest} if rest in ({}, {"type": "item_reference"}):
                item = output_of("resp_" + key.partition("_")[2].partition("_")[0]).get(key)
                if not item or key in referred:
                    raise invalid("input", f"the item {key[:80]!r} is unknown, or comes twice")
                referred.add(key)
        items.append(item)
    return items


def messages_of(items: list[Any]) -> list[Json]:
    """Turn items into messages. The assistant's consecutive items make one message."""
    messages: list[Json] = []

    def assistant(*unless: str) -> Json:
        """The message to add to, which is new if the last has any of these keys."""
        last = messages[-1] if messages else {}
        if last.get("role") != "assistant" or any(key in last for key in unless):
            messages.append({"role": "assistant"})
        return messages[-1]

    for index, item in enumerate(items):
        match item:
            case {"role": "assistant", "content": content}:
                assistant("content")["content"] = _content(content)
            case {"role": role, "content": content}:
                messages.append({"role": role, "content": _content(content)})
            case {"type": "reasoning"}:
                if text := _texts(item.get("content") or item.get("summary")):
                    assistant("content", "reasoning_content")["reasoning_content"] = text
            case {"type": str(kind)} if kind.endswith("_call"):
                assistant().setdefault("tool_calls", []).append(_call(item))
            case {"type": str(kind), "output": output} if kind.endswith("_call_output"):
                messages.append(tool_result(item.get("call_id"), _content(output)))
            case _:
                why = f"item {index} is not a message, reasoning, a call or a call's output"
                raise invalid("input", why)
    return messages


def _call(item: Json) -> Json:
    """An item as a tool call. If the tool is no function, the item's fields are the arguments."""
    arguments = item.get("arguments", {k: v for k, v in item.items() if k not in _BOOKKEEPING})
    name = item.get("name", item["type"].removesuffix("_call"))
    return tool_call(item.get("call_id"), name, arguments)


def _content(content: object) -> object:
    match content:
        case list():
            return list(map(_part, content))
        case {"type": "input_image" | "computer_screenshot"}:
            return [_part(content)]
    return content


def _part(part: object) -> object:
    """A content part in chat's form. An unknown one is left for the model to refuse."""
    match part:
        case {"text": str(text)} | {"refusal": str(text)}:
            return text_part(text)
        case {"type": "input_image" | "computer_screenshot", **rest}:
            return image_part(rest.get("image_url"))
    return part


def _texts(parts: object) -> str:
    found = (p.get("text") for p in parts if isinstance(p, dict)) if isinstance(parts, list) else ()
    return "\n\n".join(text for text in found if isinstance(text, str))
