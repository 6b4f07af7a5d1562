"""Reshapes a conversation until a template that refuses or drops part of it shows all of it."""
