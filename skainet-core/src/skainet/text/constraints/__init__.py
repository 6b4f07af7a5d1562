"""JSON schemas and regular expressions as grammars, and the check of a finished answer."""
