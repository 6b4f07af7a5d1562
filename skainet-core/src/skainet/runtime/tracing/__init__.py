"""Traces: what a model did and when, and their export to Perfetto."""
