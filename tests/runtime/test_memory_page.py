import re

import needs


def test_the_examples_in_the_docs_run(real_model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = (needs.ROOT / "docs" / "memory.md").read_text(encoding="utf-8")
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, {})
    assert "saves" in capsys.readouterr().out
    assert (tmp_path / "trace.json").exists()
