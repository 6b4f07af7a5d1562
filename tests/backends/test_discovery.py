"""Faulty plugins, found through their entry points, cost only their own providers."""

import sys
import textwrap

import pytest

from backends.toolchains import run
from skainet.backends import Registry
from skainet.backends.discovery import discover

SOUND = """
from skainet.backends import PerOpProvider, hookimpl
SKAINET_INTERFACE = 1
class Mine(PerOpProvider):
    name, priority, functions = "mine", 200, {}
@hookimpl
def skainet_providers():
    return [Mine()]
"""


@pytest.fixture
def with_plugin(tmp_path, monkeypatch):
    def registry(source):
        (tmp_path / "my_plugin.py").write_text(source)
        info = tmp_path / "my_plugin-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Name: my-plugin\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[skainet.backends]\nmine = my_plugin\n")
        monkeypatch.syspath_prepend(tmp_path)
        return Registry(discover())

    yield registry
    sys.modules.pop("my_plugin", None)


def test_a_sound_plugin_takes_its_place_by_priority(with_plugin):
    assert with_plugin(SOUND).best_available().name == "mine"


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("def broken(:", "SyntaxError"),
        ("SKAINET_INTERFACE = 2", "SKAINET_INTERFACE = 2, not 1"),
        ("del skainet_providers", "no skainet_providers hook"),
        ("Mine = lambda: 1 / 0", "ZeroDivisionError"),
        ("Mine = object", "is not a Provider"),
        ("Mine.priority = 'high'", "is not a Provider"),
        ("Mine.probe = lambda self: 1 / 0", "its probe failed (ZeroDivisionError"),
        ("Mine.probe = lambda self: __import__('sys').exit(4)", "its probe failed (SystemExit: 4"),
        ("Mine.name, Mine.priority = 'scalar', -1", "repeats the name"),
    ],
)
def test_a_faulty_plugin_is_listed_with_its_reason(with_plugin, fault, reason):
    registry = with_plugin(SOUND + fault)
    assert any(reason in (status.reason or "") for status in registry.statuses())
    assert "mine" not in registry.available_names()
    assert registry.available_names()[-2:] == ["numpy", "scalar"]


def test_discovery_is_lazy_and_happens_once_among_threads():
    script = """
        import sys
        from concurrent.futures import ThreadPoolExecutor
        from skainet import registry
        print("skainet_backend_scalar" in sys.modules)
        with ThreadPoolExecutor(8) as pool:
            print(len(set(pool.map(lambda _: registry(), range(8)))))
    """
    assert run(sys.executable, "-c", textwrap.dedent(script)).split() == ["False", "1"]
