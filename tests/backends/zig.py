"""Cross-compiles with PyPI's ziglang: clang, with the headers and libraries of other systems."""

import shlex
from pathlib import Path

import needs


def settings(target, *flags):
    """CMake's variables for a target such as x86_64-windows-gnu."""
    processor, system = target.split("-")[:2]
    return {
        "CMAKE_SYSTEM_NAME": system.title(),
        "CMAKE_SYSTEM_PROCESSOR": processor,
        "CMAKE_CXX_COMPILER": compiler(target, *flags),
        # For each set of CPU features that it links with, zig compiles its own libraries anew.
        "CMAKE_TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",
        "PYBIND11_USE_CROSSCOMPILING": "ON",
    }


def compiler(target, *flags):
    """A script that runs `zig c++`."""
    # Unless told otherwise, zig adds debugging information and checks of undefined behaviour.
    words = "c++", "-target", target, "-g0", "-fno-sanitize=undefined", *flags
    return script(needs.ROOT / "build" / f"zig-{target}", *words)


def program():
    return Path(needs.module("ziglang").__file__).with_name("zig")


def script(folder, *arguments):
    """Write a clang++ that runs zig. ccache needs one program, and knows it by its name."""
    command = shlex.join([str(program()), *arguments])
    text = f'#!/bin/sh\n# {program().stat().st_mtime}\nexec {command} "$@"\n'
    path = folder / "clang++"
    if not path.exists() or path.read_text() != text:  # ccache goes by the script's time
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    return path
