"""From a picture to the first token on SmolVLM, against llama.cpp and transformers, interleaved.

    python benchmarks/images.py --llama-server PATH

The GGUF and its projector are converted to Q8_0 unless `--gguf` and `--projector` name them. Each
round has a new picture, so no cache has it. It exits with 1 unless every target is met.
"""

import argparse
import base64
import io
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

from PIL import Image

import skainet
from peers.drivers import seconds
from support.command_line import parser_for
from support.pictures import SMOLVLM, Transformers, asking, picture
from support.rounds import interleave, median_ratio
from support.servers import CHAT, started

Look = Callable[[bytes], int]
"""Answers a PNG file with one token, and gives the number of tokens in the prompt."""


def png(number: int, size: tuple[int, int]) -> bytes:
    picture(number).resize(size).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def ours(model: skainet.Model) -> Look:
    return lambda data: model.chat(asking(data), max_tokens=1, temperature=0).usage.prompt_tokens


def duel(args: argparse.Namespace, own: Look, name: str, peer: Look, target: float) -> bool:
    """Print both sides' times, and say whether ours meets the target."""
    sides, counts = {"SKaiNET": own, name: peer}, {}
    for look in sides.values() if args.warm_up else ():
        look(png(args.rounds, (800, 90)))  # a narrow picture has few tiles

    def timed(side: str, number: int) -> float:
        data = png(number, tuple(args.size))
        return seconds(lambda: counts.update({side: sides[side](data)}), 0)

    times = dict(zip(sides, interleave(list(sides), args.rounds, timed), strict=True))
    ratio = median_ratio(times[name], times["SKaiNET"])
    found = (f"{side} {median(times[side]):.1f} s for {counts[side]} tokens" for side in sides)
    print(f"{', '.join(found)}: {ratio:.2f} times as fast; the target is {target}", flush=True)
    return ratio >= target


def against_llama_cpp(args: argparse.Namespace, folder: Path) -> bool:
    gguf, projector = args.gguf, args.projector
    if not gguf:
        skainet.convert(SMOLVLM, gguf := folder / "smolvlm.gguf", quantize="Q8_0")
        (projector,) = folder.glob("mmproj*")
    options = ["-m", gguf, "--mmproj", projector, "-t", args.threads, "-np", 1, "-c", 2048]
    with (
        skainet.load(gguf, projector=projector, threads=args.threads) as model,
        started(args.llama_server, *options, "--offline", "--no-ui", "-lv", 1) as server,
    ):

        def theirs(data: bytes) -> int:
            messages, url = asking(None), f"data:image/png;base64,{base64.b64encode(data).decode()}"
            messages[0]["content"][0] = {"type": "image_url", "image_url": {"url": url}}
            with server.request(CHAT, {"messages": messages, "max_tokens": 1}) as line:
                return json.load(line.getresponse())["usage"]["prompt_tokens"]

        return duel(args, ours(model), "llama.cpp", theirs, 2.5)


def against_transformers(args: argparse.Namespace) -> bool:
    with skainet.load(SMOLVLM, threads=args.threads) as model:
        peer = Transformers(model.path, args.threads, args.dtype)

        def theirs(data: bytes) -> int:
            inputs = peer.inputs(asking(Image.open(io.BytesIO(data))))
            peer.answer(inputs, 1)
            return inputs["input_ids"].shape[1]

        return duel(args, ours(model), f"transformers at {args.dtype}", theirs, 2)


_MEMORY = """
import sys, skainet
model = skainet.load(sys.argv[1], context=2048)
image = {"type": "image", "image": sys.stdin.buffer.read()}
model.chat([{"role": "user", "content": [image]}], max_tokens=1)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(model.plan.total_bytes, 1024 * int(peak.split()[1]))
"""


def plan_is_close(args: argparse.Namespace) -> bool:
    """Compare the plan with the peak of a process that does nothing else."""
    command = [sys.executable, "-c", _MEMORY, SMOLVLM]
    output = subprocess.check_output(command, input=png(0, tuple(args.size)))
    planned, peak = map(int, output.split())
    print(f"planned {planned / 1e6:.0f} MB, peak {peak / 1e6:.0f} MB; the target is within 10%")
    return abs(planned - peak) <= 0.1 * peak


def main() -> int:
    parser = parser_for(__doc__)
    add = parser.add_argument
    add("--llama-server", metavar="PATH")
    add("--gguf", type=Path)
    add("--projector", type=Path)
    add("--dtype", default="float32", help="of transformers")
    add("--only", nargs="+", default=["llama.cpp", "transformers", "plan"])
    add("--size", type=int, nargs=2, default=(1024, 1024), help="a square has 17 tiles")
    add("--warm-up", action=argparse.BooleanOptionalAction, default=True)
    add("--threads", type=int, default=os.cpu_count())
    add("--rounds", type=int, default=2)
    args, verdicts = parser.parse_args(), []
    if args.llama_server and "llama.cpp" in args.only:
        with tempfile.TemporaryDirectory() as folder:
            verdicts.append(against_llama_cpp(args, Path(folder)))
    if "transformers" in args.only:
        verdicts.append(against_transformers(args))
    if "plan" in args.only:
        verdicts.append(plan_is_close(args))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
