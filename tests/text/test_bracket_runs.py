"""A run of brackets, each of which might open a list of calls, is read in one go."""

import pytest

from skainet.text.calls.pythonic import Pythonic
from skainet.text.replies.parser import ReplyParser


@pytest.mark.parametrize("call", ["f(a=1)", '{"name": "f", "arguments": {"a": 1}}'])
@pytest.mark.parametrize("bracket", ["[", "[ "])
def test_only_the_last_bracket_is_tried_again(bracket, call, monkeypatch):
    form, tries = Pythonic(), []
    monkeypatch.setattr(form, "read", lambda *a: tries.append(a) or Pythonic.read(form, *a))
    parser = ReplyParser(None, form, {"f": {}})
    parser.finish(f"{bracket * 1000}[{call}]{form.closer}")
    assert parser.content == (bracket * 1000).strip()
    assert [each.name for each in parser.tool_calls] == ["f"]
    assert len(tries) == 2
