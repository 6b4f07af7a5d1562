"""A loop that only idles is ended, and no template's output changes by that."""

import jinja2
import pytest

from skainet.text.chat.template import Template

BODIES = [
    "{% if not ns.done %}{{ i }}{% set ns.done = i == 2 %}{% endif %}",
    "{% if ns.done %}{% elif i == 2 %}{% set ns.done = true %}{% else %}{{ i }}{% endif %}",
    "{% if not ns.done %}{% set ns.done = true %}{% else %}{{ i }}{% endif %}",
    "{% if ns.done %}{{ i }}{% elif i == 2 %}{% set ns.done = true %}{% endif %}",
    "{% if not ns.done %}{% set ns.done = true %}{% endif %}{{ i }}",
    "{% if ns.done %}{{ i }}{% endif %}{% else %}none",
    "{% if loop.last %}{{ i }}{% endif %}",
    "{% if i.real %}{{ i }}{% endif %}",
]


def loop(items, body):
    return (
        "{% set ns = namespace(done=false) %}{% for i in " + items + " %}" + body + "{% endfor %}"
    )


@pytest.mark.parametrize("body", BODIES)
def test_the_output_is_jinjas(body):
    shared_iterator = "{% set odd = range(9) | select('odd') %}" + 2 * loop("odd", body)
    for source in (loop("range(6)", body), shared_iterator):
        assert Template(source).render({"messages": []}, 0) == jinja2.Template(source).render()


@pytest.mark.parametrize("body", BODIES[:2])
def test_a_search_within_a_loop_does_not_use_up_the_time_limit(body):
    source = "{% for _ in range(1000) %}" + loop("range(100000)", body) + "{% endfor %}"
    assert Template(source).render({"messages": []}, 0).count("01") == 1000
