#!/usr/bin/env python3
"""Sets up .venv from this checkout, if it is not up to date, and runs a command in it.

    python3 bootstrap.py skainet ARGUMENTS...
    python3 bootstrap.py pytest [ARGUMENTS...]

It needs Python 3.11 or later and a C++ compiler; the rest comes from PyPI.
"""

import compileall
import hashlib
import os
import signal
import subprocess
import sys
import venv
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
NATIVE = ROOT / "skainet-backend-native"
PURE = [
    "skainet-core",
    "skainet-backend-scalar",
    "skainet-backend-accelerate",
    "skainet-cli[serve]",
]


def install(step: str, arguments: list[str], sources: Iterable[Path]) -> None:
    """Run pip, unless it has succeeded for this step since its sources last changed."""
    files = sorted(path for path in sources if path.is_file() and "__pycache__" not in path.parts)
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
    stamp = ENVIRONMENT / f"{step}.sha256"
    if stamp.exists() and stamp.read_text() == digest:
        return
    print(f"Installing {step}...", file=sys.stderr)
    pip = [str(PROGRAMS / "python"), "-m", "pip", "install", "--quiet"]
    if subprocess.run([*pip, *arguments], cwd=ROOT, stdout=sys.stderr).returncode:
        sys.exit(f"Installing {step} failed; pip's message is above.")
    stamp.write_text(digest)


def main(command: list[str]) -> None:
    if not command or command[0].startswith("-"):
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("SKaiNET needs Python 3.11 or later; get one from python.org.")
    if not (ENVIRONMENT / "pip.sha256").exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    install("pip", ["pip>=25.1"], [])
    editable = [word for folder in PURE for word in ("--editable", f"./{folder}")]
    install("the Python packages", editable, ROOT.glob("skainet-*/pyproject.toml"))
    for sources in ROOT.glob("skainet-*/src"):  # pip does this for all but editable packages
        compileall.compile_dir(sources, quiet=1)
    install("the native kernels", [str(NATIVE)], NATIVE.rglob("[!.]*"))
    if command[0] == "pytest":
        install("the test tools", ["--group", "test"], [ROOT / "pyproject.toml"])
    path = os.pathsep.join([str(PROGRAMS), os.environ.get("PATH", "")])
    words = [str(PROGRAMS / command[0]), *command[1:]]
    if os.name == "nt":
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches the command as well
        sys.exit(subprocess.run(words, env=os.environ | {"PATH": path}).returncode)
    os.execve(words[0], words, os.environ | {"PATH": path})  # so that signals reach it directly


if __name__ == "__main__":
    main(sys.argv[1:])
