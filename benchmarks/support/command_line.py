"""The command line and the verdicts that every benchmark has."""

import argparse


def parser_for(docstring: str) -> argparse.ArgumentParser:
    """A parser whose help is a script's docstring, with its examples on their own lines."""
    return argparse.ArgumentParser(
        description=docstring, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def verdict(is_met: bool) -> str:
    """The word for whether a target is met."""
    return "met" if is_met else "MISSED"
