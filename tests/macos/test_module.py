"""The native module, compiled and linked for macOS, and read back with LIEF. Nothing is run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import needs
from macos import apple

pytestmark = [
    pytest.mark.macos,
    pytest.mark.skipif(sys.platform != "linux", reason="cross-compiles from Linux"),
]

BUILDS = {
    "arm64": {"neon-i8mm", "neon-dotprod", "portable"},
    "x86_64": {"avx512-bf16", "avx512-vnni", "avx2-vnni", "avx2-fma", "portable"},
}


def read(path):
    return needs.module("lief").parse(str(path))


@pytest.fixture(scope="module", params=BUILDS)
def architecture(request):
    return request.param


@pytest.fixture(scope="module")
def module(architecture):
    needs.module("lief")
    return read(apple.build(f"macos-{architecture}", architecture))


def exports(binary):
    return {entry.symbol.name for entry in binary.dyld_info.exports}


def imports(binary):
    """For each library, its symbols. Those that any image may provide are under None."""
    found = {}
    for symbol in binary.imported_symbols:
        ordinal = symbol.description >> 8
        library = None if ordinal == 0xFE else Path(binary.libraries[ordinal - 1].name).name
        found.setdefault(library, set()).add(symbol.name)
    return found


def weak_imports(binary):
    """The symbols that may be absent when it is loaded: those newer than its deployment target."""
    return {symbol.name for symbol in binary.imported_symbols if symbol.description & 0x40}


def compile_bundle(architecture, folder, source):
    target = f"-mmacosx-version-min={apple.DEPLOYMENT_TARGET}"
    command = [apple.compiler(architecture), "-std=c++20", target, "-bundle", "-o", folder / "a.so"]
    return subprocess.run([*command, "-xc++", "-"], input=source, capture_output=True, text=True)


def test_each_architecture_has_a_wheel():
    assert apple.WHEELS["archs"] == list(BUILDS)


def test_it_is_a_bundle_for_its_architecture(module, architecture):
    assert module.header.cpu_type.name == architecture.upper()
    assert module.header.file_type.name == "BUNDLE"


def test_its_deployment_target_is_that_of_the_wheels(module):
    assert module.build_version.platform.name == "MACOS"
    assert ".".join(map(str, module.build_version.minos[:2])) == apple.DEPLOYMENT_TARGET


def test_it_holds_every_build_for_its_architecture(module, architecture):
    tables = (re.fullmatch(r"__ZN7skainet\d+(\w+)8kKernelsE", each.name) for each in module.symbols)
    assert {table[1].replace("_", "-") for table in tables if table} == BUILDS[architecture]


def test_it_exports_only_its_entry_point(module):
    assert exports(module) == {"_PyInit__native"}


def test_it_links_only_the_systems_libraries(module):
    linked = {Path(library.name).name for library in module.libraries}
    assert linked == {"libSystem.B.dylib", "libc++.1.dylib"}


def test_what_those_libraries_lack_is_in_python(module, architecture):
    python = read(apple.prefix(architecture) / "bin" / f"python{apple.PYTHON}")
    found = imports(module)
    assert "_pthread_create" in found["libSystem.B.dylib"]
    assert "___cxa_throw" in found["libc++.1.dylib"]
    assert "_PyEval_SaveThread" in found[None]
    assert not found[None] - {name for name in exports(python) if name.startswith(("_Py", "__Py"))}


def test_it_needs_nothing_newer_than_its_deployment_target(module):
    assert not weak_imports(module)


@pytest.mark.parametrize(
    "source",
    [
        "#include <string.h>\nauto f(char* s) { return strchrnul(s, 0); }",
        "#include <charconv>\nauto f(char* s) { return std::to_chars(s, s + 9, 0.5); }",
    ],
    ids=["libSystem", "libc++"],
)
def test_the_compiler_refuses_what_is_newer(tmp_path, source):
    done = compile_bundle("arm64", tmp_path, source)
    assert done.returncode and re.search(r"(introduced in|available on) macOS 1[2-9]", done.stderr)


def test_a_newer_symbol_would_be_noticed_if_its_error_were_silenced(tmp_path):
    source = """#include <string.h>
        #pragma clang diagnostic ignored "-Wunguarded-availability"
        auto f(char* s) { return strchrnul(s, 0) + strlen(s); }"""
    assert compile_bundle("arm64", tmp_path, source).returncode == 0
    assert weak_imports(read(tmp_path / "a.so")) == {"_strchrnul"}


def test_a_universal_build_is_refused_rather_than_left_without_simd():
    both = {"CMAKE_OSX_ARCHITECTURES": "arm64;x86_64", "CMAKE_CXX_COMPILER_FORCED": "ON"}
    with pytest.raises(AssertionError, match="one architecture at a time"):
        apple.build("macos-universal", "arm64", **both)  # forced, as there is no lipo to try it
