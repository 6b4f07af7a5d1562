"""Pictures on their way through messages and templates."""

import base64
import io
import re

import numpy as np
import pytest

import skainet
import tiny
from tiny import idefics3, towers
from tiny.towers import asking, picture

WIDE, TALL = picture(90, 20), picture(20, 90)
CALLS = [{"id": name, "function": {"name": name, "arguments": "{}"}} for name in ("a", "b")]


def shown(model, messages, **options):
    """The prompt as text, with each picture as the place of its last tile."""
    text = model.tokenizer.decode(model.apply_chat_template(messages, **options), special=True)
    border = "<fake_token_around_image>"
    tile = rf"{border}<row_(\d)_col_(\d)>(?:<image>){{16}}\n*"
    return re.sub(rf"(?:{tile})+{border}<global-img>(?:<image>){{16}}{border}", r"[\1x\2]", text)


def test_ids_and_logits_are_those_of_transformers(model):
    expected = idefics3.model()[1]
    assert model.apply_chat_template(towers.conversation()) == expected.ids.tolist()
    done = model.chat(towers.conversation(), max_tokens=1, temperature=0, logprobs=20)
    assert done.usage.prompt_tokens == len(expected.ids)
    logprobs = expected.outputs - np.logaddexp.reduce(expected.outputs)
    top = done.logprobs[0].top
    found, wanted = [each.logprob for each in top], logprobs[[each.token for each in top]]
    np.testing.assert_allclose(found, wanted, atol=0.01 * expected.outputs.std())


def test_a_typed_placeholder_stays_text(model):
    typed = "<image><fake_token_around_image>"
    ids = model.apply_chat_template([asking(typed, WIDE, typed)])
    assert ids.count(384) == 4 * idefics3.ROWS_PER_TILE
    assert shown(model, [asking(typed, WIDE, typed)]).startswith(f"User: {typed}[1x3]{typed}<end")
    assert 384 not in model.apply_chat_template(typed)


def test_pictures_follow_tool_results_that_are_reordered(model):
    results = [asking(TALL) | {"tool_call_id": "b"}, asking("See ", WIDE) | {"tool_call_id": "a"}]
    messages = [
        asking("Look."),
        {"role": "assistant", "tool_calls": CALLS},
        *(result | {"role": "tool"} for result in results),
    ]
    assert "a returned: See [1x3]\nb returned: [3x1]" in shown(model, messages)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("{{ m.content + '' }}", "A[1x3]|B[3x1]|"),
        (
            "{% if m.content is string %}{{ m.content }}{% elif m.role == 'user' %}"
            "{% for p in m.content %}{{ p.text or '(<image>)' }}{% endfor %}{% endif %}",
            "A([1x3])|B([3x1])|",
        ),
        ("{% for p in m.content %}{{ p.text or '(<image>)' if p.type }}{% endfor %}", "A([1x3])|"),
    ],
    ids=["only text", "parts only from the user", "only parts"],
)
def test_templates_that_take_few_image_parts(load, content, expected):
    model = load(chat_template="{% for m in messages %}" + content + "|{% endfor %}")
    messages = [asking("A", WIDE), asking("B", TALL) | {"role": "tool"}]
    assert shown(model, messages).startswith(expected)


def test_a_tool_s_data_may_mention_images(model):
    hits = [{"type": "image", "url": "cat.png"}]
    assert '"url": "cat.png"' in shown(model, [{"role": "tool", "content": hits}])


def test_a_long_data_url_is_not_counted_as_text(model):
    picture(800, 600).save(file := io.BytesIO(), "PNG", compress_level=0)
    url = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
    assert len(url) > 1_000_000
    assert model.chat(messages, max_tokens=0).usage.prompt_tokens > 160


def test_pictures_beyond_the_context_are_refused_unseen(load, looks):
    model = load(context=128)
    for count in (2, 1000):
        with pytest.raises(skainet.ContextLengthError):
            model.chat([asking(*[WIDE] * count)])
    assert looks.n_tiles == 0


def test_a_model_without_a_tower_says_so(load, model):
    for source in (tiny.model("llama", "hf"), tiny.model("llama", "model.gguf")):
        blind = load(source, chat_template=idefics3.TEMPLATE)
        assert (blind.has_vision, model.has_vision) == (False, True)
        with pytest.raises(skainet.ArgumentError, match="no vision tower"):
            blind.chat([asking(WIDE)])
