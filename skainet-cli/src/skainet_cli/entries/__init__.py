"""Reads the entries of a file as people save it: JSON Lines, a JSON array, a table or text."""
