"""What the sdists and wheels hold, and that the native wheel runs on older CPUs."""

import platform
import re
import tarfile
import zipfile

import pytest

import needs
from backends.toolchains import check_native

pytestmark = pytest.mark.toolchain

PACKAGES = {
    "skainet_core": "skainet",
    "skainet_cli": "skainet_cli",
    "skainet_backend_scalar": "skainet_backend_scalar",
    "skainet_backend_native": "skainet_backend_native",
    "skainet_backend_accelerate": "skainet_backend_accelerate",
}
# Emulation is to find instructions that a CPU lacks. These cases differ from others in their values
# or sizes alone, and the conformance suite runs them on the real CPU.
SAME_CODE_AS_OTHER_CASES = ["ties", "zero-blocks", "extreme", "subnormal", "-19x", "many-rows"]


def files_in(dist, name):
    (wheel,) = dist.glob(f"{name}-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        return {file for file in archive.namelist() if not file.endswith("/")}


@pytest.mark.parametrize("name", PACKAGES)
def test_a_wheel_holds_its_whole_package_and_a_licence(dist, name):
    source = needs.ROOT / name.replace("_", "-") / "src"
    expected = {
        file.relative_to(source).as_posix()
        for file in source.rglob("*")
        if file.is_file() and file.suffix not in (".pyc", ".so")
    }
    files = files_in(dist, name)
    assert {file for file in files if not re.search(r"\.dist-info/|\.so$", file)} == expected
    assert f"{PACKAGES[name]}/py.typed" in files
    assert any(file.endswith("licenses/LICENSE") for file in files)


@pytest.mark.parametrize("name", PACKAGES)
def test_an_sdist_holds_nothing_built(dist, name):
    (sdist,) = dist.glob(f"{name}-*.tar.gz")
    with tarfile.open(sdist) as archive:
        assert not [file for file in archive.getnames() if file.endswith((".so", ".o", ".pyc"))]


def test_the_native_wheel_is_manylinux_and_needs_no_bundled_library(dist):
    assert list(dist.glob("skainet_backend_native-*manylinux*.whl"))
    (library,) = (file for file in files_in(dist, "skainet_backend_native") if ".so" in file)
    assert library.startswith("skainet_backend_native/_native.")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates older x86 CPUs")
@pytest.mark.parametrize(
    ("cpu", "builds"), [("Haswell", ["avx2-fma", "portable"]), ("SandyBridge", ["portable"])]
)
def test_the_native_wheel_picks_a_lower_build_on_an_older_cpu(new_environment, cpu, builds):
    environment = new_environment()
    environment.install("--no-deps", "skainet-backend-native")
    python = [needs.program("qemu-x86_64"), "-cpu", cpu, environment.python]
    only = f"native-{builds[0]} and not ({' or '.join(SAME_CODE_AS_OTHER_CASES)})"
    check_native(python, environment.site, builds=builds, only=only)
