"""A source build on Windows, as far as it goes without Microsoft's headers and libraries."""

import subprocess
import sys
from pathlib import Path

import pytest

import needs
from backends.toolchains import NATIVE, configure, run
from windows import wine

pytestmark = [
    pytest.mark.windows,
    pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's compilers"),
]

STUDIO = "Visual Studio/VC/Tools/Llvm/x64/bin"
PLACES = ["on path", "Program Files/LLVM/bin", STUDIO]
# All that the kernels take from the C++ library.
HEADERS = {
    "cstddef": "#include <stddef.h>\n",
    "cstdint": "#include <stdint.h>\n",
    "type_traits": """#pragma once
        namespace std {
        template <class A, class B> constexpr bool is_same_v = __is_same(A, B);
        template <bool, class A, class B> struct conditional { using type = A; };
        template <class A, class B> struct conditional<false, A, B> { using type = B; };
        template <bool k, class A, class B>
        using conditional_t = typename conditional<k, A, B>::type;
        }""",
}


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def search(tmp_path):
    """Runs the search on a made-up machine, where each clang-cl gives a set exit status."""

    def with_compilers(statuses):
        for folder, status in statuses.items():
            write_script(tmp_path / folder / "clang-cl.exe", f"exit {status}")
        studios = (str(tmp_path / name).replace("/", "\\") for name in ("Bare", "Visual Studio"))
        vswhere = tmp_path / "x86/Microsoft Visual Studio/Installer/vswhere.exe"
        write_script(vswhere, "printf '%s\\r\\n' " + " ".join(f"'{each}'" for each in studios))
        script = tmp_path / "search.cmake"
        script.write_text(
            "cmake_minimum_required(VERSION 3.21)\n"
            'set("ENV{ProgramFiles\\(x86\\)}" "${CMAKE_CURRENT_LIST_DIR}/x86")\n'
            'set(ENV{ProgramFiles} "${CMAKE_CURRENT_LIST_DIR}/Program Files")\n'
            'set(ENV{PATH} "${CMAKE_CURRENT_LIST_DIR}/on path")\n'
            f'include("{NATIVE}/cmake/clang-cl.cmake")\n'
            'message("${CMAKE_CXX_COMPILER}")\n'
        )
        command = [needs.program("cmake"), "-P", script]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        return done.returncode, " ".join(done.stderr.split())

    return with_compilers


@pytest.mark.parametrize("first", range(len(PLACES)), ids=PLACES)
def test_the_first_place_that_has_clang_cl_is_taken(search, tmp_path, first):
    assert search(dict.fromkeys(PLACES[first:], 0)) == (
        0,
        f"{tmp_path}/{PLACES[first]}/clang-cl.exe",
    )


def test_one_that_cannot_compile_the_library_is_passed_over(search, tmp_path):
    assert search({PLACES[0]: 1, STUDIO: 0}) == (0, f"{tmp_path}/{STUDIO}/clang-cl.exe")


def test_without_one_the_build_says_what_to_install(search):
    status, message = search({PLACES[1]: 1})
    assert status != 0
    assert "need clang-cl: install Visual Studio's Build Tools" in message


def test_clang_cl_compiles_the_kernels_for_microsofts_abi_without_a_warning(monkeypatch):
    monkeypatch.setenv("CCACHE_DISABLE", "1")  # Debian's misreads clang-cl's arguments
    llvm, tools = Path(needs.program("clang")).resolve().parent, needs.ROOT / "build" / "clang-cl"
    if not (llvm / "llvm-lib").exists():
        needs.missing("LLVM's tools")
    tools.mkdir(parents=True, exist_ok=True)
    for name, text in HEADERS.items():
        (tools / name).write_text(text)
    if not (tools / "clang-cl").exists():
        (tools / "clang-cl").symlink_to(llvm / "clang")
    folder = configure(
        "clang-cl",
        **wine.python_settings(),
        CMAKE_SYSTEM_NAME="Windows",
        CMAKE_CXX_COMPILER=tools / "clang-cl",
        CMAKE_CXX_COMPILER_TARGET="x86_64-pc-windows-msvc",
        CMAKE_CXX_FLAGS=f"/EHsc /WX /clang:-ffreestanding /imsvc{tools}",
        CMAKE_AR=llvm / "llvm-lib",
        CMAKE_RC_COMPILER=llvm / "llvm-rc",
        CMAKE_TRY_COMPILE_TARGET_TYPE="STATIC_LIBRARY",
        PYBIND11_USE_CROSSCOMPILING="ON",
    )
    assert (folder / "builds.inc").read_text().count("BUILD(") == 5  # none was found wanting
    # The matmuls take clang 14 a minute. CMake's check of each build has their inline assembly.
    sources = (each.relative_to(NATIVE) for each in NATIVE.glob("cpp/kernels/**/*.cc"))
    objects = [
        f"CMakeFiles/avx512_bf16.dir/{each}.obj" for each in sources if each.name != "matmul.cc"
    ]
    run(needs.program("ninja"), "-C", folder, *objects)
