"""Batch jobs: a file of prompts in, a file of results out, here or on a Ray cluster."""
