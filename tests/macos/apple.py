"""Builds the native module for macOS, with a stand-in for Apple's compiler and SDK.

ziglang has clang, Apple's C headers, the list of libSystem's symbols and libc++'s headers. Python
and libc++'s library are conda-forge's. The linker is LLVM's, as zig's cannot link arm64's typeinfo.
"""

import functools
import tomllib

import needs
from backends import zig
from backends.toolchains import NATIVE, build_native, cached_folder, install_from_conda_forge

WHEELS = tomllib.loads((NATIVE / "pyproject.toml").read_text())["tool"]["cibuildwheel"]["macos"]
DEPLOYMENT_TARGET = WHEELS["environment"]["MACOSX_DEPLOYMENT_TARGET"]
PYTHON = "3.12"

_CONDA_PLATFORMS = {"arm64": "osx-arm64", "x86_64": "osx-64"}
_HEADERS = "libcxx/include", "libcxxabi/include", "include", "libc/include/any-darwin-any"
# What an SDK states in `__config_site`. The first, which `zig c++` turns off, makes it an error to
# use a part of libc++ that the deployment target lacks, and keeps the headers from using one.
_LIBCXX_SETTINGS = """
    HAS_VENDOR_AVAILABILITY_ANNOTATIONS ABI_VERSION=1 ABI_NAMESPACE=__1 HAS_THREADS HAS_FILESYSTEM
    HAS_MONOTONIC_CLOCK HAS_LOCALIZATION HAS_WIDE_CHARACTERS PSTL_BACKEND_SERIAL
    HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE
    ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_IGNORE
"""


def prefix(architecture):
    """The folder of conda-forge's Python and libc++."""
    platform = _CONDA_PLATFORMS[architecture]
    packages = "--no-deps", f"python={PYTHON}", "libcxx=16"
    return cached_folder(
        platform, packages, lambda folder: install_from_conda_forge(folder, platform, *packages)
    )


@functools.cache
def compiler(architecture):
    """A script to call as one calls Apple's clang++."""
    lib = zig.program().with_name("lib")
    folder = needs.ROOT / "build" / f"apple-{architecture}"
    folder.mkdir(parents=True, exist_ok=True)
    # The list has the same symbols for each kind of arm64, and an older lld rejects the newest.
    symbols = (lib / "libc/darwin/libSystem.tbd").read_text().replace("arm64e.x1-", "arm64-")
    (folder / "libSystem.tbd").write_text(symbols)
    links = {
        "ld64.lld": needs.program("lld"),
        "libc++.dylib": prefix(architecture) / "lib/libc++.1.dylib",
    }
    for name, target in links.items():
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(target)
    return zig.script(
        folder,
        "clang",
        "--driver-mode=g++",
        f"--target={architecture}-apple-macos",
        "-Werror=unguarded-availability",
        "--start-no-unused-arguments",
        "-nostdinc",
        *(f"-isystem{lib / headers}" for headers in _HEADERS),
        *(f"-D_LIBCPP_{setting}" for setting in _LIBCXX_SETTINGS.split()),
        *("-fuse-ld=lld", f"-B{folder}", f"-L{folder}"),
        "--end-no-unused-arguments",
    )


def build(name, architecture, **settings):
    """The path of the module. scikit-build-core gives CMake the same two `CMAKE_OSX` variables."""
    usual = {
        "CMAKE_SYSTEM_NAME": "Darwin",
        "CMAKE_CXX_COMPILER": compiler(architecture),
        "CMAKE_OSX_ARCHITECTURES": architecture,
        "CMAKE_OSX_DEPLOYMENT_TARGET": DEPLOYMENT_TARGET,
        "CMAKE_CXX_FLAGS_RELEASE": "-DNDEBUG",  # nothing is run, and optimising takes minutes
        "PYBIND11_USE_CROSSCOMPILING": "ON",
        "Python_INCLUDE_DIR": prefix(architecture) / "include" / f"python{PYTHON}",
        "PYTHON_MODULE_EXTENSION": ".so",
        "PYTHON_MODULE_DEBUG_POSTFIX": "",
        "PYTHON_IS_DEBUG": "OFF",
    }
    return build_native(name, **usual | settings) / "skainet_backend_native" / "_native.so"
