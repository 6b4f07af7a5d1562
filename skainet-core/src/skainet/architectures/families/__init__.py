"""The built-in families. Each module lists its own in `FAMILIES`, as a plugin does."""
