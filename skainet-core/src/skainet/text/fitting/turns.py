"""System messages and the order of roles, rewritten for templates that are strict about them."""

from itertools import groupby

from skainet.text.chat.messages import Json
from skainet.text.fitting.prompted_tools import with_calls_as_text

_SYSTEM_ROLES = ("system", "developer")
_BRIDGES = {"user": "Continue.", "assistant": "OK."}


def without_empty_messages(messages: list[Json]) -> list[Json]:
    """Leave out messages that say nothing, as a reply does that ended while reasoning."""
    kept = [m for m in messages if m["content"].strip() or m["role"] == "tool" or "tool_calls" in m]
    return kept or messages


def with_one_system_message(messages: list[Json]) -> list[Json]:
    """Merge all system messages into one, which comes first."""
    system = [message for message in messages if message["role"] in _SYSTEM_ROLES]
    others = [message for message in messages if message["role"] not in _SYSTEM_ROLES]
    return [_joined(system) | {"role": "system"}, *others] if system else messages


def with_system_as_user(messages: list[Json]) -> list[Json]:
    """Put a leading system message at the start of the user's first message."""
    first, *rest = messages
    if first["role"] != "system":
        return messages
    n_joined = 2 if rest and rest[0]["role"] == "user" else 1
    return [_joined(messages[:n_joined]) | {"role": "user"}, *messages[n_joined:]]


def with_repeats_joined(messages: list[Json]) -> list[Json]:
    """Join neighbouring messages of one role. Calls and results stay apart."""
    result: list[Json] = []
    for role, group in groupby(messages, _speaker):
        run = list(group)
        result += [_joined(run)] if role else run
    return result


def with_bridges(messages: list[Json]) -> list[Json]:
    """Add short messages so that user and assistant alternate, not counting calls and results."""
    result: list[Json] = []
    due = "user"
    for message in messages:
        role = "assistant" if "tool_calls" in message else message["role"]
        if role in _BRIDGES and role != due:
            # Some templates find the user's last message by comparing, so no two may be equal.
            result.append({"role": due, "content": _BRIDGES[due], "position": len(result)})
        if role in _BRIDGES:
            due = "user" if _speaker(message) == "assistant" else "assistant"
        result.append(message)
    return result


def with_empty_reasoning(messages: list[Json]) -> list[Json]:
    """Give each of the assistant's messages a field for reasoning, as some templates demand."""
    return [{"reasoning_content": ""} | m if m["role"] == "assistant" else m for m in messages]


def as_transcript(messages: list[Json]) -> list[Json]:
    """Write the whole conversation as one message, for a template that shows no more."""
    if [message["role"] for message in messages] == ["user"]:
        return messages
    lines = (f"{message['role']}: {message['content']}" for message in with_calls_as_text(messages))
    return [{"role": "user", "content": "\n\n".join(lines)}]


def with_content_as_parts(messages: list[Json]) -> list[Json]:
    """Wrap each content in a list, which the templates of some vision models expect."""
    return [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]


def _speaker(message: Json) -> str | None:
    """The role of a message that is neither a call nor a result."""
    return None if "tool_calls" in message or message["role"] == "tool" else message["role"]


def _joined(messages: list[Json]) -> Json:
    texts = (message["content"] for message in messages if message["content"])
    return messages[-1] | {"content": "\n\n".join(texts)}
