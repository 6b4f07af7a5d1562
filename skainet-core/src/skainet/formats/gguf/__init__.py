"""GGUF files: reading and writing them, and what their names say."""
