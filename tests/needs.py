"""What some tests need beyond the project. They skip without it, except in CI, where they fail."""

import contextlib
import importlib
import os
import shutil
from pathlib import Path

import pytest

import skainet

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SEEING_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
MAY_SKIP = not os.environ.get("CI") or bool(os.environ.get("SKAINET_TESTS_MAY_SKIP"))
EXPECTS_SHARED = SHARED.exists() or not MAY_SKIP


def missing(what):
    if not MAY_SKIP:
        pytest.fail(f"CI must provide {what}")
    pytest.skip(f"needs {what}")


def shared(*parts):
    """A path in the folder of test data and tools beside the checkout."""
    path = SHARED.joinpath(*parts)
    if not path.exists():
        missing(f"../shared/{'/'.join(parts)}")
    return path


def outside(cases):
    """The parameters of a test over outside data. Without that, one stands for all, and skips."""
    return list(cases)[: None if EXPECTS_SHARED else 1]


def program(name):
    return shutil.which(name) or missing(f"the program {name}")


@contextlib.contextmanager
def downloading(name):
    """Around a call that may have to fetch this model from the hub."""
    try:
        yield
    except skainet.SourceError as error:
        missing(f"{name} ({error})")


def model(source, **options):
    with downloading(source):
        return skainet.load(source, **options)


def module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return missing(f"the Python package {name}")
