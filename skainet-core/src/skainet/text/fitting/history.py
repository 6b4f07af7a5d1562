"""Past calls and their results, rewritten for templates that cannot take them as they are."""

import re
from collections.abc import Callable, Iterator

from skainet.text.calls import JsonList, Pythonic
from skainet.text.chat.messages import Json, call_id


def with_results_matched(messages: list[Json]) -> list[Json]:
    """Give each call an id, and each result the id and name of its call, in the calls' order.

    A result without a known id answers the first open call of its name, or else the first open
    call. One that answers no call just before it becomes a message from the user.
    """
    result: list[Json] = []
    for message, results in _with_their_results(messages):
        calls = [
            {"id": call_id(b"%d %d" % (len(result), index))} | call
            for index, call in enumerate(message.get("tool_calls", ()) if message else ())
        ]
        if message:
            result.append(message | {"tool_calls": calls} if calls else message)
        answers, strays = _paired(calls, results)
        for index, answer in sorted(answers.items()):
            name = calls[index]["function"]["name"]
            result.append(answer | {"tool_call_id": calls[index]["id"], "name": name})
        result += ({"role": "user", "content": result_as_text(stray)} for stray in strays)
    return result


def with_short_ids(messages: list[Json]) -> list[Json]:
    """Put other models' call ids, such as OpenAI's, into the form of `call_id`."""

    def shortened(entry: Json, key: str) -> Json:
        given = str(entry.get(key, ""))
        is_short = re.fullmatch("[a-zA-Z0-9]{9}", given)
        return entry | {key: given if is_short else call_id(given.encode())}

    messages = _each_call(messages, lambda call: shortened(call, "id"))
    return [shortened(m, "tool_call_id") if m["role"] == "tool" else m for m in messages]


def with_arguments_as_objects(messages: list[Json]) -> list[Json]:
    """Wrap arguments that are not a JSON object, such as ones that were cut off, in one."""

    def wrapped(call: Json) -> Json:
        function = call["function"]
        if isinstance(function["arguments"], dict):
            return call
        return call | {"function": function | {"arguments": {"arguments": function["arguments"]}}}

    return _each_call(messages, wrapped)


def with_single_calls(messages: list[Json]) -> list[Json]:
    """Split parallel calls into a message for each, followed by its result."""
    result: list[Json] = []
    for message, results in _with_their_results(messages):
        calls = message.get("tool_calls", []) if message else []
        answers, strays = _paired(calls, results)
        if message and not calls:
            result.append(message)
        for index, call in enumerate(calls):
            start = message if message and index == 0 else {"role": "assistant", "content": ""}
            result.append(start | {"tool_calls": [call]})
            if index in answers:
                result.append(answers[index])
        result += strays
    return result


def with_text_before_calls(messages: list[Json]) -> list[Json]:
    """Move the text that comes with calls to a message of its own."""
    result: list[Json] = []
    for message in messages:
        if "tool_calls" in message and message["content"].strip():
            result.append({"role": message["role"], "content": message["content"]})
            message = message | {"content": ""}
        result.append(message)
    return result


def with_calls_in_content(messages: list[Json], form: JsonList | Pythonic) -> list[Json]:
    """Write calls into the content, for a template that lists the tools but shows no calls."""

    def rewritten(message: Json) -> Json:
        if "tool_calls" not in message:
            return message
        calls = [(c["function"]["name"], c["function"]["arguments"]) for c in message["tool_calls"]]
        text = f"{form.opener}{form.written(calls)}{form.closer or ''}"
        return {"role": message["role"], "content": text + message["content"]}

    return list(map(rewritten, with_arguments_as_objects(messages)))


def result_as_text(message: Json) -> str:
    """A tool's result as a sentence."""
    return f"{message.get('name', 'The tool')} returned: {message['content']}"


def _each_call(messages: list[Json], change: Callable[[Json], Json]) -> list[Json]:
    return [
        m | {"tool_calls": list(map(change, m["tool_calls"]))} if "tool_calls" in m else m
        for m in messages
    ]


def _with_their_results(messages: list[Json]) -> Iterator[tuple[Json | None, list[Json]]]:
    """Each message that is not a result, with the results after it. The first is None."""
    head: Json | None = None
    results: list[Json] = []
    for message in messages:
        if message["role"] == "tool":
            results.append(message)
        else:
            yield head, results
            head, results = message, []
    yield head, results


def _paired(calls: list[Json], results: list[Json]) -> tuple[dict[int, Json], list[Json]]:
    """The result of each call that has one, by the call's index, and the results left over."""
    answers: dict[int, Json] = {}
    ids = [call.get("id") for call in calls]
    names = [call["function"]["name"] for call in calls]
    # The last round has no key to compare, so it pairs what is left in order.
    for field, keys in ("tool_call_id", ids), ("name", names), (None, [None] * len(calls)):
        open_calls: dict[str, list[int]] = {}
        for index in reversed(range(len(calls))):
            if index not in answers:
                open_calls.setdefault(str(keys[index]), []).append(index)
        unpaired = []
        for result in results:
            if indices := open_calls.get(str(result.get(field) if field else None)):
                answers[indices.pop()] = result
            else:
                unpaired.append(result)
        results = unpaired
    return answers, results
