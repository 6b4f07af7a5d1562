"""The flags that change how a prompt is built and read."""

import json

import pytest

from tiny import fixed_reply

TEMPLATE = "<|im_start|>{{ messages[0].content }}\n{{ reasoning_effort or '' }}:"


@pytest.fixture
def n_prompt_tokens(skainet_command, tmp_path):
    """Each byte and each control token is one."""
    model = fixed_reply.write_model(TEMPLATE, "Hello", tmp_path / "model")

    def count(*arguments):
        printed = skainet_command("run", model, "--json", *arguments, stdin="").stdout
        return json.loads(printed)["usage"]["prompt_tokens"]

    return count


def test_an_effort_reaches_the_template(n_prompt_tokens):
    assert n_prompt_tokens("a", "--reasoning-effort", "Medium") == n_prompt_tokens("amedium")


def test_an_effort_contradicts_no_reasoning(skainet_command, tiny):
    refused = skainet_command("chat", tiny, "--no-reasoning", "--reasoning-effort=low", status=2)
    assert "either" in refused.stderr


def test_control_tokens_in_a_raw_prompt_can_be_left_as_text(n_prompt_tokens):
    assert n_prompt_tokens("--raw", "<|im_start|>a") == 2
    assert n_prompt_tokens("--raw", "--no-special", "<|im_start|>a") == len("<|im_start|>a")


def test_a_second_run_reads_the_prompt_from_the_store(skainet_command, tiny, tmp_path):
    arguments = ["run", tiny, "--raw", "--json", "-n2", "--seed=1", "one two three " * 8]
    arguments += ["--prefix-store", tmp_path, "--prefix-store-size", "20M"]
    first, second = (json.loads(skainet_command(*arguments, stdin="").stdout) for _ in range(2))
    assert first["usage"]["cached_tokens"] == 0
    assert second["usage"]["cached_tokens"] == second["usage"]["prompt_tokens"] - 1
    assert second["tokens"] == first["tokens"]
