"""Running `skainet batch` in this process."""

import json

from click.testing import CliRunner

from skainet_cli.main import main


def invoke(*arguments, status=0):
    """Gives what the command wrote to stderr."""
    result = CliRunner().invoke(main, ["batch", *map(str, arguments)], catch_exceptions=False)
    assert (result.exit_code, result.stdout) == (status, ""), result.stderr
    return result.stderr


def records_in(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]
