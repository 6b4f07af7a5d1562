"""Each way of installing gives a new environment that runs the real model."""

import json

import pytest

import needs
from backends import providers

pytestmark = pytest.mark.toolchain

CORE_AND_NATIVE = ("skainet-core", "skainet-backend-native")


def assert_runs_on_native(environment):
    bound, text = environment.answer()
    assert bound == "native"
    assert "Paris" in text


def quick_compile():
    """The wheel's tests cover the release build, so these compile one build, unoptimised."""
    return (
        f"--config-settings=cmake.define.SKAINET_BUILDS={providers.native_builds()[0]}",
        "--config-settings=cmake.define.CMAKE_CXX_FLAGS_RELEASE=-O0",
    )


def test_core_and_native_alone_from_wheels_with_no_compiler(new_environment):
    environment = new_environment()
    environment.install(*CORE_AND_NATIVE)
    listed = json.loads(environment.run(environment.python, "-m", "skainet", "--json"))
    assert [(status["name"], status["available"]) for status in listed] == [("native", True)]
    assert_runs_on_native(environment)


def test_from_sdists(new_environment, dist):
    environment = new_environment()
    sdists = (next(dist.glob(f"{name.replace('-', '_')}-*.tar.gz")) for name in CORE_AND_NATIVE)
    environment.install_from_source(*quick_compile(), *sdists)
    assert_runs_on_native(environment)


def test_from_git(new_environment):
    needs.program("git")
    environment = new_environment()
    addresses = (f"git+{needs.ROOT.as_uri()}#subdirectory={name}" for name in CORE_AND_NATIVE)
    environment.install_from_source(*quick_compile(), *addresses)
    assert_runs_on_native(environment)


def test_everything_beside_transformers(new_environment):
    environment = new_environment()
    environment.install_from_source("transformers")
    before = set(environment.pip("freeze").splitlines())
    backends = (f"skainet-backend-{name}" for name in ("native", "scalar", "accelerate"))
    environment.install("skainet-cli[serve]", *backends)

    assert before <= set(environment.pip("freeze").splitlines())
    environment.pip("check")
    script = f"""
import skainet, transformers
text, source = "Both tokenize this.", {needs.REAL_MODEL!r}
print(transformers.AutoTokenizer.from_pretrained(source).encode(text))
print(skainet.load_tokenizer(source).encode(text))
"""
    theirs, ours = environment.run(environment.python, "-c", script).splitlines()
    assert theirs == ours
    question = ("What is the capital of France?", "--temperature", "0", "-n", "12")
    assert "Paris" in environment.run("skainet", "run", needs.REAL_MODEL, *question)
