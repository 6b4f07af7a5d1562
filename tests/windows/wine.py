"""A Windows CPython under Wine, with the project's dependencies and its native module."""

import contextlib
import functools
import importlib.metadata
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from huggingface_hub import constants

import needs
from backends import zig
from backends.toolchains import build_native, cached_folder, install_from_conda_forge, run

VERSION = "3.12"
BUILDS = ["avx512-bf16", "avx2-fma"]
"""One for each width of vector that needs more alignment than Windows gives a stack."""

_TARGET = "x86_64-windows-gnu"
_GAPS = Path(__file__).with_name("wine_gaps")
_PROJECTS = sorted(needs.ROOT.glob("skainet-*/pyproject.toml"))
# pip reads markers as this system would, so it misses that click and pytest need colorama.
_TEST_TOOLS = ["colorama", "pytest", "safetensors", "threadpoolctl", "tokenizers<1"]


def _requirements():
    found = set(_TEST_TOOLS)
    for path in _PROJECTS:
        project = tomllib.loads(path.read_text())["project"]
        found.update(project["dependencies"])
        found.update(project.get("optional-dependencies", {}).get("serve", []))
    return sorted(each for each in found if not each.startswith("skainet"))


def _install_python(folder):
    install_from_conda_forge(folder, "win-64", f"python={VERSION}")
    shutil.rmtree(folder / "lib", ignore_errors=True)  # Wine would confuse it with Lib
    wheels = ["--only-binary", ":all:", "--platform", "win_amd64", "--python-version", VERSION]
    target = ["--no-compile", "--upgrade", "--target", folder / "Lib" / "site-packages"]
    run(sys.executable, "-m", "pip", "install", "--quiet", *wheels, *target, *_requirements())
    library = ["-shared", "-O3", "-ladvapi32", "-o", folder / "bcryptprimitives.dll"]
    run(zig.compiler(_TARGET), _GAPS / "bcryptprimitives.cc", *library)


@functools.cache
def home():
    """The folder of conda-forge's CPython, which is made once for each list of requirements."""
    return cached_folder("windows", [VERSION, _requirements()], _install_python)


def python_settings():
    """What CMake would ask of an interpreter that it could run."""
    return {
        "Python_INCLUDE_DIR": home() / "include",
        "Python_LIBRARY": home() / "libs" / f"python{VERSION.replace('.', '')}.lib",
        "PYTHON_MODULE_EXTENSION": ".pyd",
        "PYTHON_MODULE_DEBUG_POSTFIX": "",
        "PYTHON_IS_DEBUG": "OFF",
    }


@functools.cache
def site():
    """A folder with the native package, built for Windows, and each distribution's entry points."""
    folder = build_native(
        "windows",
        **zig.settings(_TARGET),
        **python_settings(),
        SKAINET_BUILDS=";".join(BUILDS),
    )
    for project in _PROJECTS:
        installed = importlib.metadata.distribution(project.parent.name)
        info = folder / f"{installed.name.replace('-', '_')}-{installed.version}.dist-info"
        info.mkdir()
        for name in ("METADATA", "entry_points.txt"):
            (info / name).write_text(installed.read_text(name) or "")
    return folder


def path(posix):
    """A path of this system as Windows programs spell it."""
    return "Z:" + str(posix).replace("/", "\\")


@functools.cache
def _wine_variables():
    prefix = cached_folder("wine", run(needs.program("wine"), "--version"), Path.mkdir)
    return {
        "WINEPREFIX": str(prefix),
        "WINEDEBUG": "-all",
        # Microsoft's C library, from conda-forge, as Wine's lacks functions that NumPy calls.
        # The rest keeps Wine from offering downloads, a debugger and desktop entries.
        "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml,winedbg.exe,winemenubuilder.exe=",
        "LC_ALL": "C.UTF-8",  # for the names of files; Windows's code page is then 1252
    }


@contextlib.contextmanager
def booted():
    """Keep Wine's services up, so that no later command starts them and lends them its pipes."""
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    options = {"env": os.environ | _wine_variables(), **streams}
    subprocess.run(["wine", "cmd", "/c", "exit"], check=True, **options)  # fills a new prefix
    with subprocess.Popen(["wine", "cmd"], **options):
        yield


def environment():
    """The variables for `python`. The hub's cache is this system's, and is only read."""
    sources = (each.with_name("src") for each in _PROJECTS if "native" not in each.parent.name)
    folders = [site(), *sources, _GAPS]
    variables = {
        "WINEPATH": path(home() / "Library" / "bin"),
        "PYTHONPATH": ";".join(map(path, folders)),
        "OPENBLAS_NUM_THREADS": "1",
        "HF_HUB_CACHE": path(constants.HF_HUB_CACHE),
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_SYMLINKS": "1",  # as for most users; Wine only pretends to make them
    }
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "PYTEST", "HF_"))}
    return kept | _wine_variables() | variables


def python(*arguments):
    """A command that runs Python. Wine 8 needs its stdout and stderr to be no regular files."""
    return ["wine", str(home() / "python.exe"), *map(str, arguments)]
