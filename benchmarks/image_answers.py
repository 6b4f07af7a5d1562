"""SmolVLM's prompt ids, pixels and greedy answers against transformers, on a dozen pictures.

    python benchmarks/image_answers.py --answers answers.json

It exits with 1 unless all agree. transformers takes minutes, so `--answers` keeps what it said.
`--tokens 0` leaves the answers out, and `--longest-edge 1024` makes fewer tiles.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import skainet
from pictures import SIZES, SMOLVLM, Transformers, asking, picture
from skainet.architectures.tower_loading import describe_tower
from skainet.formats import open_checkpoint
from skainet.pictures.patches import patch_rows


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


def compare(folder: Path, options: argparse.Namespace) -> bool:
    kept = options.answers
    known = json.loads(kept.read_bytes()) if kept and kept.exists() else {}
    verdicts = []
    print("| size | tokens | ids | pixels | answer | text |\n|---|--:|---|---|---|---|")
    with skainet.load(folder, threads=options.threads, quantize=options.quantize) as model:
        peer = Transformers(folder, model.threads)
        for number, size in enumerate(SIZES):
            messages = asking(image := picture(number))
            inputs, ids = peer.inputs(messages), model.apply_chat_template(messages)
            same = [ids == inputs["input_ids"][0].tolist()]
            same.append(same_pixels(folder, image, inputs["pixel_values"][0].numpy()))
            text = ""
            if options.tokens:
                key = f"{size} {options.longest_edge} {options.tokens}"
                known[key] = known.get(key) or peer.answer(messages, options.tokens)
                if kept:
                    kept.write_text(json.dumps(known))
                ours = model.chat(messages, max_tokens=options.tokens, temperature=0)
                same.append(ours.tokens == known[key])
                text = repr(ours.text)
                if not same[-1]:
                    text += f", not {model.tokenizer.decode(known[key])!r}"
            marks = " | ".join("same" if each else "DIFFERENT" for each in same)
            print(f"| {size} | {len(ids)} | {marks} | {text} |", flush=True)
            verdicts += same
    return all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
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
