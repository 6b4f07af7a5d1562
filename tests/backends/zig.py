"""Cross-compiles with PyPI's ziglang: clang, with the headers and libraries of other systems."""

import shlex
from pathlib import Path

import needs


def settings(target, *flags):
    """CMake's variables for a target such as x86_64-windows-gnu or aarch64-macos.11.0."""
    processor, system = target.split("-")[:2]
    return {
        "CMAKE_SYSTEM_NAME": "Darwin" if system.startswith("macos") else system.title(),
        "CMAKE_SYSTEM_PROCESSOR": processor,
        "CMAKE_CXX_COMPILER": compiler(target, *flags),
        # For each set of CPU features that it links with, zig compiles its own libraries anew.
        "CMAKE_TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",
        "PYBIND11_USE_CROSSCOMPILING": "ON",
    }


def compiler(target, *flags):
    """A script that runs `zig c++`. ccache needs one program, and knows it by its name."""
    zig = Path(needs.module("ziglang").__file__).with_name("zig")
    # Unless told otherwise, zig adds debugging information and checks of undefined behaviour.
    words = [str(zig), "c++", "-target", target, "-g0", "-fno-sanitize=undefined", *flags]
    text = f'#!/bin/sh\n# {zig.stat().st_mtime}\nexec {shlex.join(words)} "$@"\n'
    script = needs.ROOT / "build" / f"zig-{target}" / "clang++"
    if not script.exists() or script.read_text() != text:  # ccache goes by the script's time
        script.parent.mkdir(parents=True, exist_ok=True)
        script.write_text(text)
        script.chmod(0o755)
    return script
