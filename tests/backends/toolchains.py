"""Builds the native backend with other compilers and flags, and runs tests on the result."""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import needs
import skainet

NATIVE = needs.ROOT / "skainet-backend-native"
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "skainet-ci"


def run(*command, **options):
    """The command's standard output. If it fails, so does the test, with all that it printed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def cached_folder(name, contents, make):
    """A folder in the user's cache, which `make` is given to create once for each `contents`."""
    folder = _CACHE / f"{name}-{hashlib.sha256(repr(contents).encode()).hexdigest()[:12]}"
    if not folder.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="partial.", dir=_CACHE) as work:
            make(Path(work, name))
            Path(work, name).rename(folder)
    return folder


def install_from_conda_forge(folder, platform, *arguments):
    """Unpack packages for another system. pip is left out, as its set-up would run their Python."""
    source = "--platform", platform, "--override-channels", "-c", "conda-forge"
    without_pip = os.environ | {"CONDA_ADD_PIP_AS_PYTHON_DEPENDENCY": "false"}
    micromamba = needs.program("micromamba")
    run(micromamba, "create", "-qy", "-p", folder, *source, *arguments, env=without_pip)


def compiler_cache():
    """An environment in which CMake uses ccache, if there is one."""
    return {"CMAKE_CXX_COMPILER_LAUNCHER": "ccache"} if shutil.which("ccache") else {}


def configure(name, **settings):
    """A build folder of the package, configured with these CMake variables.

    It is kept in the checkout, so that a second run compiles only what has changed.
    """
    folder = needs.ROOT / "build" / f"{name}-{sys.implementation.cache_tag}"
    settings = {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_MAKE_PROGRAM": needs.program("ninja"),
        "Python_EXECUTABLE": sys.executable,
        "pybind11_DIR": needs.module("pybind11").get_cmake_dir(),
    } | settings
    cmake = needs.program("cmake")
    defines = (f"-D{key}={value}" for key, value in settings.items())
    run(cmake, "-GNinja", "-S", NATIVE, "-B", folder, *defines, env=os.environ | compiler_cache())
    return folder


def build_native(name, **settings):
    """A folder that holds the package, built with these CMake variables."""
    folder, cmake = configure(name, **settings), needs.program("cmake")
    run(cmake, "--build", folder, "--parallel", os.cpu_count())
    site = folder / "site"
    shutil.rmtree(site, ignore_errors=True)
    shutil.copytree(NATIVE / "src", site, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    run(cmake, "--install", folder, "--prefix", site)
    return site


def _search_path(*first):
    """A PYTHONPATH for `python -S`, which leaves no editable install to outrank these folders."""
    modules = (skainet, needs.module("skainet_backend_scalar"))
    ours = (Path(module.__file__).parent.parent for module in modules)
    return os.pathsep.join(map(str, (*first, *ours, sysconfig.get_path("purelib"))))


def check_native(
    python, site, *more_folders, builds, files=("test_conformance.py",), only="native", **variables
):
    """Run the tests of `files` that match `only`, in the Python that the command `python` starts.

    It must find the package in `site`, and exactly these builds usable.
    """
    options = {
        "cwd": needs.ROOT,
        "env": os.environ
        | {"PYTHONPATH": _search_path(site, *more_folders), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        | variables,
    }
    script = (
        "import skainet_backend_native as n; print(n.__path__[0], *n.usable_builds(), sep='\\n')"
    )
    found = run(*python, "-S", "-c", script, **options).splitlines()
    assert found == [str(site / "skainet_backend_native"), *builds]
    # A sanitizer's report ends the process, so it must not be written to a captured stream.
    pytest = [
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "--capture=no",
        "-p",
        "no:cacheprovider",
        "-k",
        only,
    ]
    print(run(*python, "-S", *pytest, *(Path(__file__).with_name(f) for f in files), **options))
