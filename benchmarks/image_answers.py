"""SmolVLM's prompt ids, pixels and greedy answers against transformers, on a dozen pictures.

    python benchmarks/image_answers.py --answers answers.json

It exits with 1 unless all agree, but for answers that part where two tokens tie, which it reports.
transformers takes minutes, so `--answers` keeps what it said. `--tokens 0` leaves the answers out,
and `--longest-edge 1024` makes fewer tiles.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import skainet
from skainet.architectures.vision.loading import describe_tower
from skainet.formats import open_checkpoint
from skainet.pictures.patches import patch_rows
from support.command_line import parser_for
from support.pictures import SIZES, SMOLVLM, Transformers, asking, picture

DIFFERENT = "DIFFERENT"
TIE = 0.05
"""The gap between two logprobs that rounding activations to BF16 can close."""


def linked_copy(source: Path, folder: Path, longest_edge: int | None) -> Path:
    """The model's files, with another size in the processor's settings."""
    for path in source.iterdir():
        (folder / path.name).symlink_to(path)
    if longest_edge:
        path = folder / "preprocessor_config.json"
        settings = json.loads(path.read_bytes()) | {"size": {"longest_edge": longest_edge}}
        path.unlink()
        path.write_text(json.dumps(settings))
    return folder


def same_pixels(folder: Path, image: object, expected: np.ndarray) -> bool:
    tower = describe_tower(open_checkpoint(folder))
    size, group = tower.config["vision.patch_size"].count(), round(tower.patches_per_token**0.5)
    theirs = [patch_rows(tile.transpose(1, 2, 0), size, group) for tile in expected]
    return np.array_equal([tile["patches"] for tile in tower.vision.preprocess(image)], theirs)


def agreement(ours: skainet.Completion, expected: list[int]) -> str:
    """Whether two answers are the same, or else how close the choice was at which they part."""
    if ours.tokens == expected:
        return "same"
    for found, token in zip(ours.logprobs, expected, strict=False):
        if found.token != token:
            theirs = next((each.logprob for each in found.top if each.token == token), -np.inf)
            gap = found.logprob - theirs
            return f"{'parts at a tie' if gap < TIE else DIFFERENT}, by {gap:.3f}"
    return DIFFERENT


def compare(folder: Path, options: argparse.Namespace) -> bool:
    kept = options.answers
    known = json.loads(kept.read_bytes()) if kept and kept.exists() else {}
    lines = []
    with skainet.load(folder, threads=options.threads, quantize=options.quantize) as model:
        peer = Transformers(folder, model.threads)
        for number, size in enumerate(SIZES):
            messages = asking(image := picture(number))
            inputs, ids = peer.inputs(messages), model.apply_chat_template(messages)
            agree = {
                f"{len(ids)} ids": ids == inputs["input_ids"][0].tolist(),
                "pixels": same_pixels(folder, image, inputs["pixel_values"][0].numpy()),
            }
            found = [f"{what} {'same' if same else DIFFERENT}" for what, same in agree.items()]
            if options.tokens:
                key = f"{size} {options.longest_edge} {options.tokens}"
                known[key] = known.get(key) or peer.answer(inputs, options.tokens)
                if kept:
                    kept.write_text(json.dumps(known))
                ours = model.chat(messages, max_tokens=options.tokens, temperature=0, logprobs=5)
                found.append(f"answer {agreement(ours, known[key])}")
            lines.append(f"{size}: {'; '.join(found)}")
            print(lines[-1], flush=True)
    return not any(DIFFERENT in line for line in lines)


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--tokens", type=int, default=24)
    parser.add_argument("--longest-edge", type=int)
    parser.add_argument("--answers", type=Path)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--quantize")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = linked_copy(open_checkpoint(SMOLVLM).path, Path(scratch), options.longest_edge)
        return 0 if compare(folder, options) else 1


if __name__ == "__main__":
    sys.exit(main())
