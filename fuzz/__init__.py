"""Seeded fuzzing of everything that reads a user's input. `python -m fuzz --help` says how."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))  # for the tiny models
