"""The `skainet` command, built on the public names of the `skainet` package."""
