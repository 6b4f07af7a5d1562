"""Families from other packages: the guide's example as pip installs it, and faulty ones."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import needs
import tiny
from skainet.architectures import describe, registry
from skainet.errors import UnsupportedModelError
from skainet.formats import open_checkpoint
from tiny import variants

EXAMPLE = needs.ROOT / "examples" / "skainet-family-arcee"

LOGITS = """
import json, sys, skainet
folder, converted, ids = sys.argv[1:]
results = []
for source in (folder, skainet.convert(folder, converted)):
    with skainet.load(source) as model:
        results.append(model.logits(json.loads(ids)).tolist())
print(json.dumps(results))
"""
SOUND = """
from skainet.architectures import Family, HFLayout
from skainet.architectures.families.qwen3 import forward
FAMILIES = [Family("mine", forward, [HFLayout(model_types=["my_type"])])]
"""


def python(*arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_example_installs_and_matches_transformers(tmp_path):
    site, folder = tmp_path / "site", tmp_path / "arcee"
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"
    python("-m", "pip", "install", *offline, "--target", site, EXAMPLE)
    folder.mkdir()
    expected = variants.write("arcee", folder)
    (folder / "tokenizer.json").write_text(json.dumps(byte_tokenizer()))

    path = os.pathsep.join([str(site), *filter(None, [os.environ.get("PYTHONPATH")])])
    ids = json.dumps(variants.IDS.tolist())
    output = python("-c", LOGITS, folder, tmp_path / "arcee.gguf", ids, PYTHONPATH=path)
    from_folder, from_gguf = json.loads(output)
    for logits in (from_folder, from_gguf):
        assert np.linalg.norm(logits - expected) / np.linalg.norm(expected) < 0.005


def byte_tokenizer():
    """Printable ASCII and one merge, which fit the variant's vocabulary of 96."""
    vocab = {chr(33 + token): token for token in range(94)} | {"ab": 94}
    return {
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False},
        "model": {"vocab": vocab, "merges": ["a b"]},
    }


def test_the_guide_shows_the_example_as_it_is():
    guide = (needs.ROOT / "docs" / "adding-a-family.md").read_text(encoding="utf-8")
    assert f"```python\n{(EXAMPLE / 'skainet_family_arcee.py').read_text()}```" in guide
    assert guide.split("```toml")[1].split("```")[0] in (EXAMPLE / "pyproject.toml").read_text()


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts plugins on the path, each with its module's name as the keyword and its source."""

    def plugins(**sources):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(source)
            info = tmp_path / f"{name}-1.dist-info"
            info.mkdir()
            (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
            (info / "entry_points.txt").write_text(f"[skainet.families]\n{name} = {name}\n")
            installed.append(name)
        monkeypatch.syspath_prepend(tmp_path)
        registry.discover.cache_clear()

    installed = []
    yield plugins
    registry.discover.cache_clear()
    for name in installed:
        sys.modules.pop(name, None)


def family_of(name, file, architecture=None):
    checkpoint = open_checkpoint(tiny.model(name, file))
    return describe(
        replace(checkpoint, architecture=architecture or checkpoint.architecture)
    ).family


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("raise SystemExit(3)", "SystemExit"),
        ("def broken(:", "SyntaxError"),
        ("import no_such_package", "no_such_package"),
        ("del FAMILIES", "has no attribute 'FAMILIES'"),
        ("FAMILIES.append(forward)", "is not a Family"),
        ("FAMILIES = [Family('x', forward, [HFLayout(model_types='x')])]", "not a list of names"),
    ],
)
def test_a_broken_plugin_costs_only_its_own_families(install, fault, reason):
    install(broken=SOUND.replace("mine", "lost").replace("my_", "lost_") + fault, sound=SOUND)
    assert family_of("llama", "hf") == "llama"
    assert family_of("qwen3", "hf", "my_type") == "mine"
    with pytest.raises(UnsupportedModelError, match=f"'lost_type'.*plugin 'broken'.*{reason}"):
        family_of("qwen3", "hf", "lost_type")


@pytest.mark.parametrize(("file", "name"), [("model.gguf", "mine"), ("hf", "my_type")])
def test_a_built_in_name_cannot_be_declared_again(install, file, name):
    install(rival=SOUND.replace(name, "llama"))
    with pytest.raises(UnsupportedModelError, match=r"'llama'.* once, by .*\.llama and rival"):
        family_of("llama", file)
    assert family_of("qwen3", file) == "qwen3"


def test_two_plugins_cannot_declare_one_name(install):
    install(first=SOUND, second=SOUND)
    with pytest.raises(UnsupportedModelError, match="more than once, by first and second"):
        family_of("qwen3", "hf", "my_type")


def test_backends_and_families_share_one_scan_of_the_installed_packages():
    script = """
import sys, skainet
from importlib import metadata
scans, scan = [], metadata.entry_points
metadata.entry_points = lambda **selection: scans.append(1) or scan(**selection)
assert skainet.inspect(sys.argv[1]).bindings
print(len(scans))
"""
    assert python("-c", script, tiny.model("llama", "model.gguf")).strip() == "1"
