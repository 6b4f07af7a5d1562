import pytest
from click.testing import CliRunner

import tiny
from skainet_cli.main import main


@pytest.fixture
def skainet_command():
    """Runs a command in this process, and expects an exit status. A crash fails the test."""

    def invoke(*arguments, stdin=None, status=0):
        words = [str(argument) for argument in arguments]
        result = CliRunner().invoke(main, words, input=stdin, catch_exceptions=False, color=True)
        assert result.exit_code == status, result.stderr
        return result

    return invoke


@pytest.fixture(name="tiny", scope="session")
def tiny_path():
    return tiny.model("llama", "model.gguf")
