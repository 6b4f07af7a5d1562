import json

import pytest

import tiny


@pytest.fixture(name="tiny", scope="session")
def tiny_path(native):
    return tiny.model("llama", "model.gguf")


@pytest.fixture
def many_prompts(tmp_path):
    """Writes a file of prompts with answers of uneven length, and a bad line now and then."""

    def write(count):
        lines = [
            json.dumps({"id": i, "prompt": f"story {i}", "max_tokens": 1 + i * 7 % 40})
            if i % 50 != 7
            else '{"prompt": '
            for i in range(count)
        ]
        path = tmp_path / "many.jsonl"
        path.write_text("\n".join(lines), encoding="utf-8")
        return path

    return write
