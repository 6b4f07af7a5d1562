"""Builds messages and tools in OpenAI's form, which is the one that `Model.chat` takes."""

from typing import Any

Json = dict[str, Any]


def system_messages(text: str | None) -> list[Json]:
    """A list with the system message, or an empty list for None."""
    return [] if text is None else [{"role": "system", "content": text}]


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def image_part(url: object) -> Json:
    """A picture by its URL. Anything but a `data:` URL is refused when the pictures are read."""
    return {"type": "image_url", "image_url": url}


def base64_image_part(data: object) -> Json:
    """A picture in bare base64. What is plainly a URL or a path is passed on as one."""
    is_bare = isinstance(data, str) and "." not in data and ":" not in data
    return image_part(f"data:;base64,{data}" if is_bare else data)


def tool_call(call_id: object, name: object, arguments: object) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def tool_result(call_id: object, content: object) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def is_answer_start(last: Json) -> bool:
    """Whether a history's last message is the start of an answer, for the model to continue."""
    return last.get("role") == "assistant" and not last.get("tool_calls")


def function_tool(definition: Json, schema_key: str) -> Json:
    """A tool whose name, description and schema stand side by side."""
    function = {key: definition.get(key) for key in ("name", "description")}
    function |= {"parameters": definition.get(schema_key), "strict": definition.get("strict")}
    return {"type": "function", "function": function}
