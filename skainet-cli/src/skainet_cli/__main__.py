"""`python -m skainet_cli` is the `skainet` command."""

from skainet_cli.main import main

main(prog_name="skainet")
