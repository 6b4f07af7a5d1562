"""An answer that breaks its schema is an error on the command line too."""

import json

import pytest

from tiny import fixed_reply

SET = {"name": "set", "schema": {"type": "array", "uniqueItems": True}}


@pytest.fixture
def repeating(tmp_path):
    return fixed_reply.write_model("qwen2", "[1, 1]", tmp_path / "model")


def test_run_fails(skainet_command, repeating, tmp_path):
    (schema := tmp_path / "schema.json").write_text(json.dumps(SET))
    options = ["--temperature", 0, "--json-schema", schema]
    assert "uniqueItems" in skainet_command("run", repeating, "Go.", *options, status=1).stderr


def test_batch_fails_only_that_line(skainet_command, repeating, tmp_path):
    lines = [{"prompt": "a", "json_schema": SET}, {"prompt": "b"}]
    prompts, results = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    prompts.write_text("\n".join(json.dumps(line | {"temperature": 0}) for line in lines))
    skainet_command("batch", repeating, prompts, results)
    first, second = map(json.loads, results.read_text().splitlines())
    assert "uniqueItems" in first["error"]
    assert second["text"] == "[1, 1]"
