"""The conformance suite on the native source as other compilers and sanitizers build it."""

import os
import platform
import sys
from pathlib import Path

import pytest

import needs
from backends import providers
from backends.toolchains import build_native, check_native, run

pytestmark = [
    pytest.mark.toolchain,
    pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's compilers and qemu-user"),
]

WITH_THREADS = ("test_conformance.py", "test_matmul.py", "test_pool.py")
ARM_CPUS = {
    "max,sve=off,pauth=off": "neon-i8mm",  # those two would only slow the emulation
    "cortex-a76": "neon-dotprod",
    "cortex-a72": "neon-basic",
}
ARM_BUILDS = list(ARM_CPUS.values())


@pytest.fixture(scope="module")
def arm64():
    """The folder of an arm64 Python, and the package cross-compiled for it."""
    needs.program("apt-get")
    script = needs.ROOT / ".ci" / "arm64-python"
    root = Path(run(script, env=os.environ | {"PYTHON": sys.executable}).strip())
    return root, build_native(
        "arm64",
        SKAINET_BUILDS=";".join(ARM_BUILDS),
        CMAKE_SYSTEM_NAME="Linux",
        CMAKE_SYSTEM_PROCESSOR="aarch64",
        CMAKE_CXX_COMPILER=needs.program("aarch64-linux-gnu-g++"),
        CMAKE_CXX_FLAGS=f"-idirafter {root}/usr/include",
        CMAKE_CROSSCOMPILING_EMULATOR=f"{needs.program('qemu-aarch64')};-L;{root}",
        CMAKE_POLICY_DEFAULT_CMP0190="NEW",  # ask the emulated interpreter about itself
        PYBIND11_USE_CROSSCOMPILING="ON",
        Python_EXECUTABLE=root / "usr/bin/python3",
        Python_INCLUDE_DIR=next(root.glob("usr/include/python3*")),
    )


@pytest.mark.parametrize(("cpu", "best"), ARM_CPUS.items(), ids=ARM_CPUS.values())
def test_arm64_under_qemu(arm64, cpu, best):
    root, site = arm64
    builds = ARM_BUILDS[ARM_BUILDS.index(best) :]
    python = [needs.program("qemu-aarch64"), "-cpu", cpu, "-L", root, root / "usr/bin/python3"]
    files = ("test_conformance.py", "test_bounds.py")
    check_native(python, site, root / "wheels", builds=builds, files=files, only=f"native-{best}")


def test_arm64_with_clang_is_within_its_instruction_counts():
    needs.program("qemu-aarch64")
    needs.program("aarch64-linux-gnu-g++")  # for its libraries
    script = needs.ROOT / "benchmarks" / "arm_instructions.py"
    compiler = f"{needs.program('clang++')} --target=aarch64-linux-gnu"
    table = run(sys.executable, script, "--compiler", compiler, "--encoding", "Q8_0")
    assert table.count(" ok") == 2 * len(ARM_CPUS)


def test_clang():
    builds = providers.native_builds()  # the tests for macOS compile those that cannot run here
    compiler = needs.program("clang++")
    site = build_native("clang", CMAKE_CXX_COMPILER=compiler, SKAINET_BUILDS=";".join(builds))
    check_native([sys.executable], site, builds=builds)


def sanitized(name, sanitizers, builds):
    return build_native(
        name,
        CMAKE_CXX_COMPILER=needs.program("g++"),
        CMAKE_CXX_FLAGS_RELEASE="-O0",  # unrolled and instrumented, kernels take long to compile
        SKAINET_SANITIZE=sanitizers,
        SKAINET_BUILDS=";".join(builds),
    )


def preloaded(runtime):
    """Python links to neither library, and the runtime must find C++'s exceptions as it starts."""
    names = (f"lib{runtime}.so", "libstdc++.so")
    return " ".join(run("g++", f"-print-file-name={name}").strip() for name in names)


def test_address_and_undefined_behaviour_sanitizers():
    # The builds of a family share their source, so its best one stands for it.
    families = {build.partition("-")[0]: build for build in reversed(providers.native_builds())}
    builds = list(families.values())[::-1]
    check_native(
        [sys.executable],
        sanitized("asan", "address,undefined", builds),
        builds=builds,
        files=WITH_THREADS,
        LD_PRELOAD=preloaded("asan"),
        ASAN_OPTIONS="detect_leaks=0",  # Python leaves much of its own to the system
    )


def test_thread_sanitizer():
    builds = providers.native_builds()[:1]
    # Without address randomisation, which on newer kernels collides with the shadow memory.
    fixed_addresses = [needs.program("setarch"), platform.machine(), "-R"]
    check_native(
        [*fixed_addresses, "env", f"LD_PRELOAD={preloaded('tsan')}", sys.executable],
        sanitized("tsan", "thread", builds),
        builds=builds,
        files=WITH_THREADS,
        TSAN_OPTIONS="halt_on_error=1",
        OPENBLAS_NUM_THREADS="1",  # the sanitizer cannot see how its threads wait for each other
    )
