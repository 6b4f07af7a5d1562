"""What a target is, and the rule that all of them are held to.

A target is a generator of a scratch folder. It prepares its samples and yields `check(draw)`, which
makes one input from a `Draw`, gives it to SKaiNET and asserts that any result is right. The only
other outcome allowed is one of our own errors, with a short message that is safe to print.
"""

import contextlib
import importlib
import random
import re
import reprlib
import warnings

import click

import skainet

TARGETS = {
    "models": ("formats", "families", "towers", "heads", "retrievers", "tokenizers"),
    "conversion": ("imatrix", "adapters"),
    "store": ("store",),
    "pictures": ("pictures",),
    "names": ("sources", "sizes"),
    "entries": ("corpora", "jobs"),
    "replies": ("replies",),
    "server": ("server",),
}
"""The targets of each module."""
NAMES = [name for names in TARGETS.values() for name in names]
LONGEST_MESSAGE = 5000
_CONTROL = re.compile(r"(?!\t)[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_REPR = reprlib.Repr()
_REPR.maxstring = _REPR.maxother = 200


class Draw(random.Random):
    """The random choices that make one input, and notes that tell a reader what it was."""

    def __init__(self, seed):
        super().__init__(seed)
        self.notes = []

    def chance(self, probability):
        return self.random() < probability

    def note(self, *facts):
        self.notes.append(" ".join(map(_REPR.repr, facts)))


def opened(name, folder):
    """A context that gives a target's `check`."""
    module = next(module for module, names in TARGETS.items() if name in names)
    target = getattr(importlib.import_module(f"fuzz.{module}"), name)
    return contextlib.contextmanager(target)(folder)


def is_accepted(check, seed):
    """Try one input. False if it was refused, as `check` may also say. A fault is raised."""
    draw = Draw(seed)
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            try:
                return check(draw) is not False
            except (skainet.SkainetError, click.ClickException) as error:
                message = str(error)
                assert not _CONTROL.search(message), f"unprintable: {message!a:.300}"
                assert len(message) < LONGEST_MESSAGE, f"too long: {message:.300}"
                return False
    except Exception as fault:
        fault.add_note(f"Input {seed}: {'; '.join(draw.notes)}")
        raise
