"""The target for replies, in every format of tool calls and of reasoning.

Whatever a model writes, the parser must not raise, must give one result however the text is cut
into pieces, must give calls that are JSON and equal to their pieces, and must lose no text that
is not a call.
"""

import json
import re
from dataclasses import replace
from string import Template

from fuzz.edits import edited_text
from skainet.text import ReplyParser, calls
from skainet.text.calls.json_calls import JsonLines
from skainet.text.calls.patterned import Patterned
from skainet.text.calls.patterns import PATTERNS
from skainet.text.replies import channels, reasoning
from tiny.calls import ARGUMENTS, CALLS, JSON, SCHEMAS

_FORMATS = [*calls.FORMATS.values(), *PATTERNS.values()]
_WORDS = ["None", '"""', "\\x41", "\\ud800", "1e999", "`", "```", "x" * 90, "<response>", "STOP"]
_WORDS += [*channels.CHANNELS.markers, "<|return|>", "final", "analysis", " ", "\n"]


def _call_in(form):
    """A call of `f` with `ARGUMENTS`."""
    if isinstance(form, Patterned):
        parameters = "".join(
            Template(form.parameter).substitute(
                key=key,
                value=value if isinstance(value, str) else json.dumps(value),
                is_string=json.dumps(isinstance(value, str)),
            )
            for key, value in ARGUMENTS.items()
        )
        call = Template(form.call).substitute(name="f", id=0, json=JSON, parameters=parameters)
        return form.opener + call.join(form.brackets) + (form.closer or "")
    if form in PATTERNS.values():
        call = f'{{"name": "f", "arguments": {JSON}}}'
        return form.opener + (call if isinstance(form, JsonLines) else f"[{call}]") + form.closer
    return CALLS[type(form).__name__]


def _reply(form, thought, call):
    if thought is channels.CHANNELS:
        return f"{thought.opener}Hm.{thought.closer}<|start|>assistant {call}"
    return f"{thought.opener}{thought.label}\nHm.{thought.closer}\nSo:\n{call}"


def _parse(parser, text, size, is_cut_off=False):
    deltas = [parser.push(text[start : start + size]) for start in range(0, len(text), size)]
    deltas.append(parser.finish(is_cut_off=is_cut_off))
    assert "".join(delta.content for delta in deltas) == parser.content
    assert "".join(delta.reasoning for delta in deltas) == parser.reasoning
    pieces = [piece for delta in deltas for piece in delta.call_pieces]
    for call in parser.tool_calls:
        sent = "".join(piece.arguments for piece in pieces if piece.id == call.id)
        assert sent == call.to_openai()["function"]["arguments"]
        assert json.loads(sent) == call.arguments
        json.dumps(call.arguments, allow_nan=False, ensure_ascii=False).encode()
    return parser


def replies(_):
    def check(draw):
        form = draw.choice(_FORMATS)
        is_harmony = isinstance(form, calls.Harmony)
        thought = channels.CHANNELS if is_harmony else draw.choice(reasoning.FORMATS)
        kind, call = channels.ChannelParser if is_harmony else ReplyParser, _call_in(form)
        if draw.chance(0.02):
            whole = _parse(kind(thought, form, SCHEMAS), _reply(form, thought, call), 3)
            assert whole.reasoning == "Hm.", whole.reasoning
            assert [each.arguments for each in whole.tool_calls] == [ARGUMENTS], call
        text = draw.choice([call, call * 2, _reply(form, thought, call), thought.opener + call])
        words = [*_WORDS, *thought.markers, *re.findall(r"<[^<>]+>|\[\w+\]|\S+", call)]
        for _ in range(draw.randrange(5)):
            text = edited_text(text, draw, words)
        text = text.replace("\ud800", "")  # which no detokenizer writes
        thought = replace(thought, **draw.choice([{}, {}, {"is_open": True}, {"is_closed": True}]))
        options = draw.choice([{}, {}, {"stops": ["STOP", ":\n"]}, {"has_call_grammar": True}])
        draw.note(form.opener, thought, options)
        is_cut_off = draw.chance(0.2)
        whole, streamed = (
            _parse(kind(thought, form, SCHEMAS, **options), text, size, is_cut_off)
            for size in (len(text) + 1, draw.randint(1, 8))
        )
        assert streamed.message() == whole.message(), ascii(text)
        is_marked = thought.is_open or is_harmony or any(each in text for each in thought.markers)
        if not (whole.tool_calls or is_marked or whole.stop_string):
            assert whole.content == text, ascii(text)

    yield check
