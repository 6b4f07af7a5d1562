"""Reads a reply as it streams: its answer, its reasoning and its stop strings."""
