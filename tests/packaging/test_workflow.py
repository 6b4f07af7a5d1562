"""The GitHub workflow, which cannot run here, is at least well formed."""

import pytest

import needs
from backends.toolchains import run


@pytest.mark.toolchain
def test_actionlint_accepts_the_workflows():
    workflows = sorted(needs.ROOT.glob(".github/workflows/*.yml"))
    assert workflows
    assert run(needs.program("actionlint"), *workflows) == ""
