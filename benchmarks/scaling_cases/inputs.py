"""Texts, conversations, tools, schemas and replies of any size."""

import io
import json
import random
import string
from functools import cache
from itertools import cycle, islice
from pydoc_data.topics import topics

from PIL import Image

PROSE = "\n".join(topics.values())
_LINES = [line.strip()[:60] for line in PROSE.splitlines() if line.strip()]


def prose(n: int) -> str:
    return (PROSE * (n // len(PROSE) + 1))[:n]


def _random_text(alphabet: str, n: int) -> str:
    return "".join(random.choices(alphabet, k=n))  # new each time, so that no cache has it


def word(n: int) -> str:
    return _random_text(string.ascii_lowercase, n)


def chinese(n: int) -> str:
    return _random_text("".join(map(chr, range(0x4E00, 0x5600))), n)


def emoji(n: int) -> str:
    return _random_text("".join(map(chr, range(0x1F600, 0x1F650))), n)


def lines(n: int) -> list[str]:
    return [f"{number}. {line}" for number, line in enumerate(islice(cycle(_LINES), n))]


def conversation(n: int) -> list[dict]:
    """About `n` short messages, of which the last is the user's."""
    roles = cycle(("user", "assistant"))
    return [{"role": next(roles), "content": line[:12]} for line in lines(n | 1)]


def tool_loop(n: int) -> list[dict]:
    """A question, and then `n` messages that are calls and their results."""
    messages: list[dict] = [{"role": "user", "content": "Go."}]
    for number in range(n // 2):
        function = {"name": "tool0", "arguments": json.dumps({"text": str(number)})}
        call = {"id": f"call{number:05}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": "Done."})
    return messages


def tools(n: int) -> list[dict]:
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    functions = ({"name": f"tool{i}", "description": "Do.", "parameters": schema} for i in range(n))
    return [{"type": "function", "function": function} for function in functions]


def wide_schema(n: int) -> dict:
    properties = {word(8): {"type": "integer"} for _ in range(n)}
    return {"type": "object", "properties": properties, "required": list(properties)}


def enum_schema(n: int) -> dict:
    return {"enum": [word(8) for _ in range(n)]}


def linked_schema(n: int) -> dict:
    """`n` definitions that refer to each other, as pydantic writes nested classes."""
    definitions = {
        f"T{i}": {
            "type": "object",
            "properties": {word(6): {"$ref": f"#/$defs/T{j % n}"} for j in (2 * i + 1, 2 * i + 2)},
        }
        for i in range(n)
    }
    return {"$defs": definitions, "$ref": "#/$defs/T0"}


def deep_schema(n: int) -> dict:
    key, inner = word(4), deep_schema(n - 1) if n > 1 else {"type": "integer"}
    return {"type": "object", "properties": {key: inner}, "required": [key]}


@cache
def photo(megapixels: int) -> bytes:
    """A JPEG file."""
    side = round(1000 * megapixels**0.5)
    picture = Image.effect_noise((256, 256), 40).convert("RGB").resize((side, side), 0)
    picture.save(file := io.BytesIO(), "JPEG")
    return file.getvalue()
