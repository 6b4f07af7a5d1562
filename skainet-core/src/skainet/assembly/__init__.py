"""Puts a model together: checks the options, binds and plans, takes memory, starts the engine."""
