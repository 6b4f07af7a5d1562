"""The forms that a job's input may have, and the fields of its lines."""

import csv
import io
import json

import pytest

import skainet
from jobs.running import invoke, records_in
from tiny import fixed_reply

ROWS = [
    {"id": "007", "prompt": 'één, "two";\tthree|\nfour', "max_tokens": 3, "temperature": 0.5},
    {"id": "b", "prompt": "12", "ignore_eos": True, "stop": "5", "topic": "art"},
]
COLUMNS = ["id", "prompt", "max_tokens", "temperature", "ignore_eos", "stop", "topic"]


def table(separator, spell=str):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator)
    writer.writerow([*map(spell, COLUMNS[:-1]), "topic"])
    writer.writerows([row.get(name) for name in COLUMNS] for row in ROWS)
    return text.getvalue()


def json_lines(rows):
    return "\n".join(map(json.dumps, rows))


FORMS = {
    "in.csv": table(","),
    "semicolons.csv": "sep=;\nMy prompts;;\n\n" + table(";").replace("0.5", "0,5") + ";;;\n",
    "in.tsv": table("\t", str.upper).replace("True", "TRUE"),
    "bars": table("|", lambda name: name.replace("_", " ").title()),
    "excel.txt": table("\t").encode("utf-16"),
    "in.json": json.dumps(ROWS),
    "indented.json": json.dumps(ROWS, indent=2),
    "from-jq.json": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "big-endian.jsonl": ("\ufeff" + json_lines(ROWS)).encode("utf-16-be"),
    "quoted.jsonl": json_lines(ROWS).replace(": 3", ': "3"').replace("true", '"True"'),
    "capitals.jsonl": json_lines(ROWS).replace('"prompt"', '"Prompt"').replace('"id"', '"ID"'),
}


@pytest.fixture
def run(tiny, tmp_path):
    """Gives the records of a new job, without their keys."""

    def run(name, content, *options, model=tiny, status=0):
        source, out = tmp_path / name, tmp_path / f"{name}.out"
        source.write_bytes(content.encode() if isinstance(content, str) else content)
        message = invoke(model, source, out, "-n6", *options, status=status)
        return message if status else [each | {"key": None} for each in records_in(out)]

    return run


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_records_of_json_lines(run, name):
    expected = run("plain.jsonl", json_lines(ROWS))
    assert (expected[0]["id"], expected[0]["completion_tokens"]) == ("007", 3)
    assert run(name, FORMS[name]) == expected


def test_bare_prompts_in_an_array_or_a_column(run):
    expected = run("in.txt", "one, two\nthree\n")
    assert run("in.json", '["one, two", "three"]') == expected
    assert run("in.csv", 'Prompt\none, two\n"three"\n') == expected
    assert run("empty.json", "[]") == []


def test_an_array_of_conversations(run, tmp_path):
    folder = fixed_reply.write_model("qwen2", "Hello", tmp_path / "model")
    conversations = [[{"role": "user", "content": text}] for text in ("Hi", "Good day")]
    expected = run(
        "in.jsonl", json_lines({"messages": each} for each in conversations), model=folder
    )
    assert run("in.json", json.dumps(conversations), model=folder) == expected


def test_a_sentence_is_no_header(run):
    assert len(run("in.txt", "Be quick, prompt, and kind\nthree\n")) == 2


def test_a_row_with_a_stray_separator_is_an_error_with_its_line(run):
    _, bad, _ = run("in.csv", 'id,prompt\n1,"a\nb"\n2,c, d\n3,e\n')
    assert (bad["line"], "more cells" in bad["error"]) == (4, True)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("in.csv", "id,question\n1,Why?\n", 'no column named "prompt"'),
        ("in.csv", "prompt,prompt\na,b\n", "two columns"),
        ("in.csv", 'id,prompt\n1,"a\n2,b\n', "line 2"),
        ("in.json", '[\n{"prompt": "a"},\n{"prompt": "b"}\n', "not valid JSON"),
        ("in.jsonl", '{"text": "a"}\n{"text": "b"}', "0 answers and 2 errors"),
        ("in.xlsx", b"PK\3\4\0\0", "not text"),
    ],
)
def test_a_file_that_gives_no_answer_fails_the_job(run, name, content, cause):
    assert cause in run(name, content, status=1)


def test_openais_batch_lines_and_options_are_honoured(run, tmp_path):
    folder = fixed_reply.write_model("qwen2", "Hello", tmp_path / "model")
    messages = [{"role": "user", "content": "Hi"}]
    schema = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"const": 7}}}
    bodies = [
        {"messages": messages, "max_completion_tokens": 0, "model": "any"},
        {"messages": messages, "response_format": schema},
        {"messages": messages, "logprobs": True, "top_logprobs": 2, "n": 1},
        {"prompt": "Hi", "system": "Answer at some length, please."},
    ]
    envelope = {"method": "POST", "url": "/v1/chat/completions"}
    lines = [{"custom_id": f"r{n}", **envelope, "body": body} for n, body in enumerate(bodies)]
    short, constrained, scored, instructed = run("in.jsonl", json_lines(lines), model=folder)
    assert (short["id"], short["completion_tokens"]) == ("r0", 0)
    assert json.loads(constrained["text"]) == 7
    assert len(scored["logprobs"][0]["top"]) == 2
    with skainet.load(folder) as model:
        opening = {"role": "system", "content": bodies[3]["system"]}
        assert instructed["prompt_tokens"] == len(model.apply_chat_template([opening, *messages]))


def test_a_line_may_name_its_options_as_a_request_to_the_server_does(run):
    line = {"prompt": "a", "guided_regex": "yes", "stop_token_ids": [], "typical_p": 1}
    (record,) = run("in.jsonl", json_lines([line]))
    assert (record["text"], "extra" in record) == ("yes", False)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"n": 3}, "cannot honour n=3"),
        ({"guided_choice": ["yes", "no"]}, "cannot honour guided_choice"),
        ({"do_sample": False}, "cannot honour do_sample"),
        ({"temprature": 0}, "did you mean 'temperature'"),
        ({"max_tokens": 1, "max_completion_tokens": 2}, "max_tokens twice"),
        ({"response_format": "json"}, "response_format must"),
        ({"system": "Be brief."}, "no chat template"),
        ({"reasoning_effort": "low"}, "chat template"),
    ],
)
def test_an_option_that_is_not_honoured_is_an_error(run, fields, cause):
    bad, _ = run("in.jsonl", json_lines([{"prompt": "a", **fields}, {"prompt": "a"}]))
    assert cause in bad["error"]
