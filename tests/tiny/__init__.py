"""Tiny models, vocabularies and chat templates that the tests make for themselves."""
