"""The calls that users make. Their public names are listed in `skainet/__init__.pyi`."""
