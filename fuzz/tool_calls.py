"""Fuzzes the reply parser: python fuzz/tool_calls.py -max_total_time=60

Whatever a model writes, the parser must not raise, must give one result however the text is cut
into pieces, must give calls that are JSON and equal to their pieces,
and must lose no text that is not a call.
"""

import json
import sys

import atheris

with atheris.instrument_imports(include=["skainet"]):
    from skainet.text import ReplyParser, calls, reasoning

FORMATS = list(calls.FORMATS.values())
SCHEMAS = {"f": {"properties": {"a": {"type": "string"}, "b": {"type": ["integer", "null"]}}}}
THINK = reasoning.Reasoning("<think>", "</think>")
# Bytes from 128 up stand for these, so that the fuzzer soon gets past the markers.
WORDS = [
    *(form.opener for form in FORMATS),
    *(form.closer for form in FORMATS if form.closer),
    *(marker for form in FORMATS for marker in form.more_markers),
    *("<think>", "</think>", "<function=f>", "</function>", "</parameter>", "call:f{", "[f("),
    *("<parameter=a>", "<parameter=b>", '{"name": "f"', ', "arguments": ', '{"a": ', "None"),
    *("'", '"""', "\\x41", "`", "x" * 90),
    *("\\ud800", "1e999", "é", "\u2028"),
]


def parse(form, text, size):
    parser = ReplyParser(THINK, form, SCHEMAS)
    deltas = [parser.push(text[start : start + size]) for start in range(0, len(text), size)]
    pieces = [piece for delta in [*deltas, parser.finish()] for piece in delta.call_pieces]
    for call in parser.tool_calls:
        sent = "".join(piece.arguments for piece in pieces if piece.id == call.id)
        assert sent == call.to_openai()["function"]["arguments"]
    return parser


def check(data):
    if len(data) < 3:
        return
    form, size = FORMATS[data[0] % len(FORMATS)], 1 + data[1] % 8
    text = "".join(chr(byte) if byte < 128 else WORDS[byte % len(WORDS)] for byte in data[2:])
    whole = parse(form, text, len(text))
    assert parse(form, text, size).message() == whole.message()
    for call in whole.tool_calls:
        json.dumps(call.arguments, allow_nan=False, ensure_ascii=False).encode()
    if not whole.tool_calls and THINK.opener not in text and THINK.closer not in text:
        assert whole.content == text


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
