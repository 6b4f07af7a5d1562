"""Plugins as really installed distributions: the guide's example, and ones that are broken."""

import json

import pytest

import needs

pytestmark = pytest.mark.toolchain

EXAMPLE = needs.ROOT / "examples" / "skainet-backend-example"

FAULTS = {
    "unimportable": 'raise RuntimeError("no driver")',
    "unprobed": 'ExampleProvider.name, ExampleProvider.probe = "unprobed", lambda _: {}["device"]',
}

LOAD = """
import json, sys, warnings, skainet
with warnings.catch_warnings(record=True) as warned:
    warnings.simplefilter("always")
    try:
        with skainet.load(sys.argv[1], **json.loads(sys.argv[2])) as model:
            tokens = model.generate([1, 2, 3], max_tokens=3, ignore_eos=True).tokens
            bound = sorted({b.provider for b in model.bindings if b.op == "matmul"})
            outcome = {"tokens": len(tokens), "matmuls": bound}
    except skainet.SkainetError as error:
        outcome = {"error": str(error)}
print(json.dumps(outcome | {"warnings": [str(warning.message) for warning in warned]}))
"""


def load(environment, options, **variables):
    command = (environment.python, "-c", LOAD, needs.REAL_MODEL, json.dumps(options))
    return json.loads(environment.run(*command, **variables))


def faulty_copy_of_example(folder, name):
    folder.mkdir()
    project = (EXAMPLE / "pyproject.toml").read_text()
    (folder / "pyproject.toml").write_text(project.replace("example", name))
    source = (EXAMPLE / "skainet_backend_example.py").read_text()
    (folder / f"skainet_backend_{name}.py").write_text(f"{source}\n{FAULTS[name]}\n")
    return folder


@pytest.fixture(scope="module")
def broken(new_environment, tmp_path_factory):
    """Two faulty plugins, and a native backend that has lost its library."""
    environment, sources = new_environment(), tmp_path_factory.mktemp("plugins")
    environment.install("skainet-backend-native", "skainet-backend-scalar")
    folders = [faulty_copy_of_example(sources / name, name) for name in FAULTS]
    environment.install_from_source("--no-deps", *folders)
    (library,) = environment.site.glob("skainet_backend_native/_native*.so")
    library.unlink()
    return environment


def test_each_is_listed_with_its_reason(broken):
    listed = json.loads(broken.run(broken.python, "-m", "skainet", "--json"))
    assert [status["name"] for status in listed if status["available"]] == ["numpy", "scalar"]
    reasons = {status["name"]: status["reason"] for status in listed}
    assert "RuntimeError: no driver" in reasons["unimportable"]
    assert "KeyError: 'device'" in reasons["unprobed"]
    assert "compiled library did not load" in reasons["native"]


def test_the_run_falls_to_numpy_with_one_warning_that_names_the_cure(broken):
    outcome = load(broken, {})
    assert (outcome["tokens"], outcome["matmuls"]) == (3, ["numpy"])
    (warning,) = outcome["warnings"]
    assert "reinstall skainet-backend-native" in warning
    assert "SKAINET_STRICT" in load(broken, {}, SKAINET_STRICT="1")["error"]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("native", "compiled library did not load"),
        ("unimportable", "no driver"),
        ("unprobed", "'device'"),
        ("accelerate", "not installed"),
    ],
)
def test_a_backend_asked_for_by_name_fails_with_its_reason(broken, name, reason):
    assert reason in load(broken, {"backend": name})["error"]


def test_a_backend_asked_for_by_name_runs_with_no_warning(broken):
    assert load(broken, {"backend": "scalar"}) == {
        "tokens": 3,
        "matmuls": ["scalar"],
        "warnings": [],
    }


def test_the_example_plugin_installs_conforms_and_runs_a_model(new_environment):
    environment = new_environment()
    environment.install("skainet-backend-scalar", "pytest")
    environment.install_from_source("--no-deps", EXAMPLE)
    environment.run("pytest", "-p", "no:cacheprovider", EXAMPLE)
    outcome = load(environment, {"quantize": "Q8_0"})
    assert outcome["tokens"] == 3
    assert "example" in outcome["matmuls"]
