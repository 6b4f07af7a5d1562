"""The flags of the prefix store."""

import json


def test_a_second_run_reads_the_prompt_from_the_store(skainet_command, tiny, tmp_path):
    arguments = ["run", tiny, "--raw", "--json", "-n2", "--seed=1", "one two three " * 8]
    arguments += ["--prefix-store", tmp_path, "--prefix-store-size", "20M"]
    first, second = (json.loads(skainet_command(*arguments, stdin="").stdout) for _ in range(2))
    assert first["usage"]["cached_tokens"] == 0
    assert second["usage"]["cached_tokens"] == second["usage"]["prompt_tokens"] - 1
    assert second["tokens"] == first["tokens"]
