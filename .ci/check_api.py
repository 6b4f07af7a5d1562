"""Fails if the public API has broken since the last release and CHANGELOG.md does not say so.

    python .ci/check_api.py [REF]

The API is the package's own names, and the modules that the release's plugin guides name. REF
defaults to the tree in .ci/release. The check fails in a clone that lacks it, as shallow ones do.

A break counts as announced when a new line under "Upgrading" has its name in backticks: a member's
with that of its class, as in `Model.chat` or `model.chat`, and a parameter's beside its function's.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import griffe

SOURCES = "skainet-core/src"
GUIDES = ("adding-a-family.md", "writing-a-backend.md")


def extract(ref: str, folder: Path) -> None:
    archive = subprocess.run(["git", "archive", ref], capture_output=True)
    if archive.returncode:
        sys.exit(
            f"This clone lacks the release ({ref}), so the API cannot be checked. If it is "
            "shallow, run `git fetch --unshallow`; otherwise name the release in .ci/release."
        )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


def modules_for_plugins(root: Path) -> set[str]:
    """The dotted names in the guides for plugin authors, such as skainet.graph."""
    text = "\n".join((root / "docs" / guide).read_text("utf-8") for guide in GUIDES)
    return set(re.findall(r"\bskainet(?:\.\w+)+", text))


def mark_public(module: griffe.Module, public: set[str]) -> None:
    """Hide each module below this one, unless it is exported, in `public` or on the way there."""
    for name, member in module.members.items():
        if isinstance(member, griffe.Module):
            is_named = any(f"{path}.".startswith(f"{member.path}.") for path in public)
            member.public = is_named or name in (module.exports or ())
            mark_public(member, public)


def load_api(root: Path, public: set[str]) -> griffe.Module:
    """The names of __init__.pyi, for users, and those of the modules in `public`, for plugins."""
    package = griffe.load("skainet", search_paths=[root / SOURCES], resolve_aliases=True)
    for name, member in package.members.items():
        member.public = member.is_alias and name != "lazy_loader"
    mark_public(package, public)
    return package


def upgrade_steps(root: Path) -> set[str]:
    changelog = (root / "CHANGELOG.md").read_text("utf-8")
    sections = re.findall(r"(?ms)^#+ Upgrading$(.*?)(?=^#|\Z)", changelog)
    return set("".join(sections).splitlines())


def parameter_of(breakage: griffe.Breakage) -> str:
    """The name of the parameter that broke. A constructor is announced as a whole."""
    value = breakage.old_value or breakage.new_value
    is_named = isinstance(value, griffe.Parameter) and breakage.obj.name != "__init__"
    return value.name if is_named else ""


def is_announced(breakage: griffe.Breakage, step: str) -> bool:
    broken, parent = breakage.obj, breakage.obj.parent
    owner = rf"(?i:{parent.name})\." if parent and parent.is_class else ""
    patterns = (f"{owner}{broken.name}", parameter_of(breakage))
    names = " ".join(re.findall("`[^`]+`", step))
    return all(re.search(rf"\b{pattern}\b", names) for pattern in patterns)


def unannounced_breaks(release: Path, today: Path) -> Iterator[str]:
    public = modules_for_plugins(release)
    steps = upgrade_steps(today) - upgrade_steps(release)
    old, new = (load_api(root, public) for root in (release, today))
    for breakage in griffe.find_breaking_changes(old, new):
        if not any(is_announced(breakage, step) for step in steps):
            yield f"{breakage.obj.path}: {breakage.kind.value} {parameter_of(breakage)}"


def main() -> None:
    ref = sys.argv[1] if sys.argv[1:] else Path(".ci/release").read_text("utf-8").split()[-1]
    with tempfile.TemporaryDirectory() as release:
        extract(ref, Path(release))
        breaks = list(unannounced_breaks(Path(release), Path.cwd()))
    if breaks:
        sys.exit("\n".join([f"Broken since {ref}, and not in CHANGELOG.md:", *breaks]))
    print(f"Each break of the API since {ref} has its step in CHANGELOG.md.")


if __name__ == "__main__":
    main()
