"""Times every call, command and endpoint on an input, and on one about ten times as large.

    python benchmarks/scaling.py SMALL.gguf LARGE.gguf [--only PATTERN] [--worst 20]

The small file must be a chat model. The exit status is 1 if anything costs more than twice as much
for each unit of the large input as of the small one; a cost that is quadratic would show as ten.
Most cases run on tiny models, whose own work hides nothing of ours. Commands and the server run in
this process, so no time includes a start.
"""

import gc
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))  # for its tiny models

from scaling_cases import commands, endpoints, files, generation, retrieval, text
from scaling_cases.case import Case
from scaling_cases.models import Models
from support.command_line import parser_for

MAX_GROWTH = 2
GROUPS = (text, generation, retrieval, files, commands, endpoints)
HEADER = """\
| Call | Inputs | Small, ms | Large, ms | Cost of a unit, large over small |
|---|---|--:|--:|--:|"""


class Row(NamedTuple):
    case: Case
    seconds: list[float]

    @property
    def growth(self) -> float:
        small, large = (t / size for t, size in zip(self.seconds, self.case.sizes, strict=True))
        return large / small

    def __str__(self) -> str:
        inputs = "{:,} and {:,} {}".format(*self.case.sizes, self.case.unit)
        shown = " | ".join(f"{1000 * t:.{int(t < 0.01)}f}" for t in self.seconds)
        return f"| `{self.case.name}` | {inputs} | {shown} | {self.growth:.2f} |"


def measure(case: Case, rounds: int, clock: Callable[[], float]) -> Row:
    """The best time at each size. A first call, which loads models and code, is left out."""

    def seconds(size: int) -> float:
        given = case.make(size)
        gc.collect()  # or the garbage of an earlier case would count
        start = clock()
        case.call(given)
        return clock() - start

    seconds(case.sizes[0])
    times = [list(map(seconds, case.sizes)) for _ in range(rounds)]
    return Row(case, list(map(min, zip(*times, strict=True))))


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("small", type=Path)
    parser.add_argument("large", type=Path)
    parser.add_argument("--only", default="", metavar="PATTERN", help='in "group: name, unit"')
    parser.add_argument("--worst", type=int, metavar="N", help="print only the N that grow most")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--cpu", action="store_true", help="count CPU time, for a busy machine")
    args = parser.parse_args()
    rows, clock = [], time.process_time if args.cpu else time.perf_counter
    print(HEADER)
    with Models(args.small, args.large) as models:
        for group in GROUPS:
            for case in group.cases(models):
                label = f"{group.__name__.rpartition('.')[2]}: {case.name}, {case.unit}"
                if not re.search(args.only, label):
                    continue
                row = measure(case, args.rounds, clock)
                if row.growth > MAX_GROWTH and args.rounds == 1:  # it may have been disturbed
                    row = measure(case, 2, clock)
                rows.append(row)
                print(row, file=sys.stderr if args.worst else sys.stdout, flush=True)
    rows.sort(key=lambda row: -row.growth)
    if args.worst:
        print(*rows[: args.worst], sep="\n")
    n_over = sum(row.growth > MAX_GROWTH for row in rows)
    print(f"\n{n_over} of {len(rows)} cases are over {MAX_GROWTH}.")
    return int(n_over > 0)


if __name__ == "__main__":
    sys.exit(main())
