"""Granite 3.3's reasoning: a switch named `thinking`, and markers around the answer."""

import pytest

import skainet
from tiny import fixed_reply

TEMPLATE = (
    "{% if thinking %}Think between <think></think>, answer between <response></response>."
    "{% endif %}{{ messages[-1].content }}"
)
REPLY = "<think>Hm.</think><response>Yes.</response>"


@pytest.mark.parametrize(
    ("reasoning", "answer"), [(True, "Yes."), (False, "<response>Yes.</response>")]
)
def test_the_markers_count_only_if_the_prompt_asks_for_them(reasoning, answer, tmp_path):
    with skainet.load(fixed_reply.write_model(TEMPLATE, REPLY, tmp_path)) as model:
        result = model.chat("Is it?", reasoning=reasoning, temperature=0)
    assert (result.reasoning, result.text) == ("Hm.", answer)
