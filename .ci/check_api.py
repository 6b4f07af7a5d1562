"""Fails if the public API has broken since the last release and CHANGELOG.md does not say so.

    python .ci/check_api.py [REF]

REF defaults to the newest tag, or without one to origin/main. A break counts as announced when
the lines added to the changelog since then have the broken object's name in backticks: a member's
with that of its class, as in `Model.chat` or `model.chat`.
"""

import re
import subprocess
import sys
from collections.abc import Iterator

import griffe

SOURCES = ["skainet-core/src"]


def git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], capture_output=True, text=True).stdout.strip()


def name_pattern(broken: griffe.Object | griffe.Alias) -> str:
    parent = broken.parent
    owner = rf"(?i:{parent.name})\." if parent and parent.is_class else ""
    return rf"\b{owner}{broken.name}\b"


def unannounced_breaks(ref: str) -> Iterator[str]:
    old = griffe.load_git("skainet", ref=ref, search_paths=SOURCES, resolve_aliases=True)
    new = griffe.load("skainet", search_paths=SOURCES, resolve_aliases=True)
    # Users' names are those of __init__.pyi; backend authors also have these packages' __all__.
    for package in (old, new):
        for name, member in package.members.items():
            is_for_backends = name in ("backends", "graph", "tensors", "testing")
            member.public = member.is_alias or is_for_backends
            for inner in member.modules.values() if is_for_backends else ():
                inner.public = member.exports is not None and inner.name in member.exports
        package.members["lazy_loader"].public = False
    added = re.findall(r"(?m)^\+.*", git("diff", ref, "--", "CHANGELOG.md"))
    announced = " ".join(re.findall("`[^`]+`", "\n".join(added)))
    for breakage in griffe.find_breaking_changes(old, new):
        if not re.search(name_pattern(breakage.obj), announced):
            yield f"{breakage.obj.path}: {breakage.kind.value}"


def main() -> None:
    ref = sys.argv[1] if sys.argv[1:] else git("describe", "--tags", "--abbrev=0") or "origin/main"
    if not git("ls-tree", ref, *SOURCES):
        print(f"There is no release to compare the API with: {ref} has no core.")
    elif breaks := list(unannounced_breaks(ref)):
        sys.exit("\n".join([f"Broken since {ref}, and not in CHANGELOG.md:", *breaks]))


if __name__ == "__main__":
    main()
