"""Runs the Python blocks of each page of the manual, in order, as one program."""

import pytest

import needs
from manual.pages import pages_of, program_of, run_examples


@pytest.mark.parametrize(
    "page", list(filter(program_of, pages_of(needs.ROOT))), ids=lambda page: page.name
)
def test_the_examples_run(page, request):
    done = run_examples(page, needs.ROOT, request)
    assert done.returncode == 0, done.stderr
