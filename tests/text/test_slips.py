"""What real models write: each reply gives the calls that were meant, or stays text."""

import json

import pytest

from skainet.text import ReplyParser, calls
from skainet.text.replies import reasoning

FORMATS = {type(form).__name__: form for form in calls.FORMATS.values()}
THINK = reasoning.Reasoning("<think>", "</think>")
OPEN = reasoning.Reasoning("<think>", "</think>", is_open=True)
CHANNEL = reasoning.Reasoning("<|channel>", "<channel|>", label="thought", is_closed=True)
TEXT = {"type": "string"}
SCHEMA = {"properties": {"a": TEXT, "b": TEXT}}
HERMES = '{"name": "f", "arguments": {"a": "x"}}'
BODIES = {
    "Hermes": HERMES,
    "Llama": '{"name": "f", "parameters": {"a": "x"}}',
    "Mistral": f"[{HERMES}]",
    "JsonList": f"[{HERMES}]",
    "MistralArgs": 'f[ARGS]{"a": "x"}',
    "Xml": "<function=f>\n<parameter=a>\nx\n</parameter>\n</function>",
    "Harmony": 'f <|constrain|>json<|message|>{"a": "x"}',
    "Gemma": 'call:f{a:<|"|>x<|"|>}',
    "Pythonic": '[f(a="x")]',
}
X = {"a": "x"}


def wrapped(name, body=None):
    form = FORMATS[name]
    return form.opener + (BODIES[name] if body is None else body) + (form.closer or "")


def parse(text, name="Hermes", thought=THINK, schema=SCHEMA, is_cut_off=False, **options):
    """The reasoning, the answer and each call's arguments, which no way of cutting may change."""
    results = []
    for size in len(text) or 1, 1, 2, 7:
        parser = ReplyParser(thought, FORMATS.get(name), {"f": schema}, **options)
        deltas = [parser.push(text[at : at + size]) for at in range(0, len(text), size)]
        deltas.append(parser.finish(is_cut_off=is_cut_off))
        pieces = [piece for delta in deltas for piece in delta.call_pieces]
        for call in parser.tool_calls:
            joined = "".join(piece.arguments for piece in pieces if piece.id == call.id)
            assert joined == call.to_openai()["function"]["arguments"]
        results.append(parser.message())
    assert all(result == results[0] for result in results)
    return parser.reasoning, parser.content, [call.arguments for call in parser.tool_calls]


@pytest.mark.parametrize("name", FORMATS)
class TestEveryFormat:
    def test_a_call_that_ends_unclosed_reasoning_counts(self, name):
        call = wrapped(name)
        assert parse(f"Hm.\n{call}\n", name, OPEN) == ("Hm.", "", [X])
        assert parse(f"<think>{call}\nNo.\n{call}", name) == (f"{call}\nNo.", "", [X])

    def test_any_other_call_in_reasoning_is_a_draft(self, name):
        call = wrapped(name)
        assert parse(f"{call}\n</think>Hi", name, OPEN) == (call, "Hi", [])
        assert parse(f"{call[:-16]}</think>{call}", name, OPEN) == (call[:-16].strip(), "", [X])
        assert parse(f"{call}\nOr not.", name, OPEN) == (f"{call}\nOr not.", "", [])
        assert parse(call, name, OPEN, is_cut_off=True) == (call, "", [])

    def test_a_marker_may_be_missing(self, name):
        form = FORMATS[name]
        for text in BODIES[name], form.opener + BODIES[name], BODIES[name] + (form.closer or ""):
            assert parse(text, name) == ("", "", [X])
            assert parse(f"Wait.\n\n{text}", name) == ("", "Wait.", [X])

    def test_prose_may_come_before_and_after(self, name):
        assert parse(f"Wait.\n{wrapped(name)}\nDone.", name) == ("", "Wait.\n\nDone.", [X])

    def test_an_example_is_no_call(self, name):
        for text in f"Write {BODIES[name]} to call it.", f"So:\n```\n{BODIES[name]}":
            assert parse(text, name) == ("", text, [])

    def test_a_call_that_is_cut_off_stays_text(self, name):
        for end in range(len(BODIES[name])):
            text = FORMATS[name].opener + BODIES[name][:end]
            assert parse(text, name, is_cut_off=True) == ("", text, [])

    def test_markers_and_stops_mean_nothing_inside_a_call(self, name):
        value = f"<think>STOP</think>{FORMATS[name].opener}{FORMATS[name].closer}"
        call = wrapped(name).replace("x", value)
        reply = f"<think>STOP</think>Go.\n\n{call}\nSo STOP {call}"
        assert parse(reply, name, stops=["STOP"]) == ("STOP", "Go.\n\n\nSo ", [{"a": value}])
        assert parse(f"Go.\n\n{call}", name, stops=["\n\n"]) == ("", "Go.", [{"a": value}])

    def test_a_long_call_comes_in_pieces_and_a_broken_one_never_parses(self, name):
        call = wrapped(name).replace("x", "word} " * 40)
        parser = ReplyParser(THINK, FORMATS[name], {"f": SCHEMA})
        pieces = [piece for letter in call[:200] for piece in parser.push(letter).call_pieces]
        sent = "".join(piece.arguments for piece in pieces)
        assert len(pieces) > 20
        assert json.dumps({"a": "word} " * 40}).startswith(sent)
        assert {(p.index, p.name, p.is_last) for p in pieces} == {(0, "f", False)}
        last = parser.finish(is_cut_off=True)
        assert (last.content, last.call_pieces, last.tool_calls) == (call[:200], (), ())

    @pytest.mark.parametrize("has_grammar", [False, True])
    def test_a_short_call_comes_early_only_under_a_grammar(self, name, has_grammar):
        parser = ReplyParser(THINK, FORMATS[name], {"f": SCHEMA}, has_call_grammar=has_grammar)
        deltas = [*map(parser.push, wrapped(name)), parser.finish()]
        pieces = [piece for delta in deltas for piece in delta.call_pieces]
        assert (len(pieces) > 1) == has_grammar
        assert [piece.is_last for piece in pieces] == [False] * (len(pieces) - 1) + [True]


@pytest.mark.parametrize(
    ("name", "body", "arguments"),
    [
        (
            "Hermes",
            "{'name': 'f', 'arguments': {'a': 'it\\'s', 'b': None,}}",
            {"a": "it's", "b": None},
        ),
        ("Hermes", '{"arguments": {"a": "x"}, "name": "f"}', X),
        ("Hermes", '{"name": "f", "arguments": "{\\"a\\": \\"x\\"}"}', X),
        ("Hermes", f'{{"type": "function", "function": {HERMES}}}', X),
        ("Hermes", '{"name": "f"}', {}),
        ("Hermes", r'{"name": "f", "arguments": {"a": "\d+ \ud83e\udd99"}}', {"a": r"\d+ 🦙"}),
        ("Xml", HERMES, X),
        ("Xml", "<function=f><parameter=a>\n  x\n\n</parameter>", {"a": "  x\n"}),
        ("Xml", "<function=f><parameter=a>\n</parameter></function>", {"a": ""}),
        (
            "Xml",
            "<function=f><parameter=a><parameter=z>1</parameter>!</parameter></function>",
            {"a": "<parameter=z>1</parameter>!"},
        ),
        (
            "Gemma",
            "call:f{<|\"|>a:b<|\"|>:'x',c-d:[1.5e3,True]}",
            {"a:b": "x", "c-d": [1500.0, True]},
        ),
        ("Gemma", 'call:f({a:<|"|>C:\\new "x"<|"|>})', {"a": 'C:\\new "x"'}),
        ("Pythonic", "f(a=(1,), b={'k': ()})", {"a": [1], "b": {"k": []}}),
        ("Pythonic", r'''[f(a=r"\n", b="""q"\x41\101\d\n""")]''', {"a": r"\n", "b": 'q"AA\\d\n'}),
        ("Pythonic", "[f(a=1_000, b=-.5)]", {"a": 1000, "b": -0.5}),
        ("Pythonic", f"[{HERMES}]", X),
        ("MistralArgs", 'f[CALL_ID]abc123[ARGS]{"a": "x"}', X),
    ],
)
def test_another_spelling_is_read(name, body, arguments):
    assert parse(wrapped(name, body), name) == ("", "", [arguments])


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("Hermes", r'{"name": "f", "arguments": {"a": "C:\temp\docs"}}'),
        ("Hermes", '{"name": "f", "arguments": {"a": "x", "a": "y"}}'),
        ("Hermes", '{"name": "f", "arguments": {"a": "say "hi""}}'),
        ("Llama", '{"name": "f", "parameters": {"a": "x"}}, "b": "y"}}'),
        ("Xml", "<function=f>\n<parameter=a>\nx\n<parameter=z>\ny\n</parameter>\n</function>"),
        ("Xml", "<function=f>\n<parameter=a>\n<parameter=z>\ny\n</parameter>\n</function>"),
        ("Xml", "<function=f><parameter=a>x<parameter=b>y</parameter></function>"),
        ("Xml", "<function=f>\n<parameter=a>\nx\n</function>\n</tool_call>" + wrapped("Xml")),
        ("Gemma", 'call:f{a:<|"|>x,b:<|"|>y<|"|>}'),
        ("Pythonic", '[f("x")]'),
        ("Pythonic", "[f(a=1+2)]"),
        ("Pythonic", "[f(a=(1))]"),
        ("Pythonic", '[f(a="x"), g()]'),
    ],
)
def test_a_call_without_one_clear_meaning_stays_text(name, body):
    assert parse(wrapped(name, body), name) == ("", wrapped(name, body), [])


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"$ref": "#/$defs/text"}, "true", "true"),
        ({"$ref": "#/properties/b"}, "[1]", "[1]"),
        ({"allOf": [{"$ref": "#/$defs/text"}, {"minLength": 1}]}, "2", "2"),
        ({"anyOf": [{"$ref": "#/$defs/text"}, {"type": "null"}]}, "2", "2"),
        ({"anyOf": [{"$ref": "#/$defs/text"}, {"type": "null"}]}, "None", None),
        ({"type": ["string", "null"]}, '"x"', '"x"'),
        ({"type": ["string", "number"]}, "1.10", "1.10"),
        ({"const": "2"}, "2", "2"),
        ({"enum": ["1", 2]}, "1", "1"),
        ({"enum": ["1", 2]}, "2", 2),
        ({"$ref": "#/$defs/loop"}, "2", 2),
        ({"type": "array"}, "['a', True]", ["a", True]),
        ({"type": "integer"}, "many", "many"),
    ],
)
def test_a_bare_value_has_the_type_of_its_resolved_schema(schema, text, value):
    loop = {"anyOf": [{"$ref": "#/$defs/loop"}, {"type": "integer"}]}
    root = {"properties": {"a": schema, "b": TEXT}, "$defs": {"text": TEXT, "loop": loop}}
    assert parse(wrapped("Xml").replace("x", text), "Xml", schema=root)[2] == [{"a": value}]


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#/$defs/all", "$defs": {"all": SCHEMA}},
        {"allOf": [SCHEMA]},
        {"additionalProperties": TEXT},
    ],
)
def test_a_parameter_is_found_wherever_it_is_described(schema):
    assert parse(wrapped("Xml").replace("x", "2"), "Xml", schema=schema)[2] == [{"a": "2"}]


@pytest.mark.parametrize(
    ("thought", "reply", "thinking", "answer"),
    [
        (CHANNEL, "<|channel><|channel>thought\n<channel|>Hi", "", "Hi"),
        (CHANNEL, "Hi<|channel>thought\nHm.<channel|><channel|>", "Hm.", "Hi"),
        (OPEN, "<think>\nthought\n</think>\n</think>\n\nHi", "thought", "Hi"),
        (THINK, "</think>\n\nHi", "", "Hi"),
        (THINK, "Write `<think>` first.", "", "Write `<think>` first."),
    ],
)
def test_reasoning_markers_do_not_reach_the_answer(thought, reply, thinking, answer):
    assert parse(reply, None, thought) == (thinking, answer, [])


def test_a_constrained_answer_keeps_whatever_it_spells():
    answer = json.dumps(["</think>", wrapped("Xml")])
    assert parse(f"Hm.</think>{answer}", "Xml", OPEN, has_answer_grammar=True) == (
        "Hm.",
        answer,
        [],
    )


@pytest.mark.parametrize("call", [wrapped("Hermes"), f"{HERMES}</tool_call>"])
def test_a_call_after_an_abandoned_one_has_its_own_index_and_id(call):
    broken = wrapped("Hermes").replace('"x"', f'"{"y" * 100}" oops')
    parser = ReplyParser(THINK, FORMATS["Hermes"], {"f": SCHEMA})
    pieces = [p for letter in broken + call for p in parser.push(letter).call_pieces]
    assert (pieces[0].index, pieces[-1].index, parser.content) == (0, 1, broken)
    assert pieces[0].id != pieces[-1].id == parser.tool_calls[0].id
    assert [piece for piece in pieces if piece.is_last] == pieces[-1:]
