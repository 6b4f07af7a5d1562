"""The distributions, built once as for a release, and new environments to install them in."""

import os
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import needs
from backends.toolchains import NATIVE, compiler_cache, run

ANSWER = f"""
import skainet
with skainet.load({needs.REAL_MODEL!r}) as model:
    print(*sorted({{binding.provider for binding in model.bindings}}))
    print(model.chat("What is the capital of France?", temperature=0, max_tokens=12).text)
"""


class Environment:
    """A virtual environment outside the checkout, whose commands find no other program."""

    def __init__(self, folder, wheelhouse):
        venv.create(folder, symlinks=True)
        self.folder = folder
        self.python = folder / "bin" / "python"
        self.site = Path(sysconfig.get_path("platlib", "venv", {"platbase": str(folder)}))
        self._wheelhouse = wheelhouse
        self._variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("SKAINET_", "PYTHON", "VIRTUAL_ENV"))
        } | {"PATH": str(folder / "bin")}

    def run(self, *command, **variables):
        return run(*command, cwd=self.folder, env=self._variables | variables)

    def pip(self, *arguments, **variables):
        return self.run(
            sys.executable, "-m", "pip", "--python", self.python, *arguments, **variables
        )

    def install(self, *arguments):
        """With no compiler, and no index on which a stranger could offer one of our names."""
        links = (f"--find-links={folder}" for folder in self._wheelhouse)
        self.pip("install", "--no-compile", "--no-index", *links, *arguments)

    def install_from_source(self, *arguments):
        """With one build of the kernels, to save minutes; the wheel has shown that all compile."""
        variables = {"PATH": os.environ["PATH"], "SKBUILD_CMAKE_DEFINE": "SKAINET_BUILDS=portable"}
        self.pip("install", "--no-compile", *arguments, **variables, **compiler_cache())

    def answer(self):
        """The providers that the real model is bound to, and what it says France's capital is."""
        return self.run(self.python, "-c", ANSWER).split("\n", 1)


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """Each distribution's sdist, and the wheel that `build` makes from that sdist.

    The native wheel comes from the checkout, whose kernels the compiler's cache already holds.
    """
    if sys.platform != "linux":
        pytest.skip("auditwheel and qemu-user need Linux")
    needs.module("build")
    folder = tmp_path_factory.mktemp("built")
    for source in sorted(needs.ROOT.glob("skainet-*")):
        kinds = ("--sdist", "--wheel") if source == NATIVE else ()
        command = (sys.executable, "-m", "build", *kinds, "--outdir", folder, source)
        run(*command, env=os.environ | compiler_cache())
    return folder


@pytest.fixture(scope="session")
def dist(built, tmp_path_factory):
    """What would be released: the same files, with the native wheel as auditwheel tags it."""
    needs.program("patchelf")
    folder = tmp_path_factory.mktemp("dist")
    for file in built.iterdir():
        if "-linux_" in file.name:
            run(needs.program("auditwheel"), "repair", "--wheel-dir", folder, file)
        else:
            (folder / file.name).write_bytes(file.read_bytes())
    return folder


@pytest.fixture(scope="session")
def new_environment(dist, tmp_path_factory):
    others = tmp_path_factory.mktemp("dependencies")
    wheels = [f"{w}[serve]" if "_cli-" in w.name else w for w in dist.glob("*.whl")]
    run(sys.executable, "-m", "pip", "download", "--dest", others, *wheels, "pytest")
    return lambda: Environment(tmp_path_factory.mktemp("environment"), (dist, others))
