"""`python -m skainet` lists the backends, for installations without the `skainet` command."""

import argparse
import dataclasses
import json

from skainet.backends import ProviderStatus, registry


def _describe(status: ProviderStatus) -> str:
    title = status.name if status.priority is None else f"{status.name} ({status.priority})"
    if not status.available:
        return f"{title}: unavailable: {status.reason}"
    instruction_set = f", {status.instruction_set}" if status.instruction_set else ""
    return f"{title}: available{instruction_set}\n    {' '.join(status.encodings)}".rstrip()


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m skainet",
        description="List each kernel provider with its priority, and why any cannot run.",
    )
    parser.add_argument("--json", action="store_true", help="print a list of objects")
    as_json = parser.parse_args().json
    statuses = registry().statuses()
    if as_json:
        print(json.dumps([dataclasses.asdict(status) for status in statuses], indent=2))
    else:
        print(
            "\n".join(map(_describe, statuses))
            or f"No backend is installed; {registry().native_hint()}."
        )


if __name__ == "__main__":
    main()
