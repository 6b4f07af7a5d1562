"""Embeddings of mixed-length texts against sentence-transformers, interleaved.

    python benchmarks/embeddings.py

It exits with 1 unless the vectors agree and we are at least as fast.
"""

import argparse
import random
import sys
from pydoc_data.topics import topics
from statistics import median

import torch
from sentence_transformers import SentenceTransformer

import skainet
from peers.drivers import seconds

LEAST_COSINE = 0.9999


def mixed_texts(count: int) -> list[str]:
    """Runs of 3 to 150 words from Python's manual, most of them short."""
    words, rng = " ".join(topics.values()).split(), random.Random(0)
    starts = rng.sample(range(len(words) - 150), count)
    return [" ".join(words[start : start + round(3 * 50 ** rng.random())]) for start in starts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--texts", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    texts = mixed_texts(arguments.texts)
    with skainet.load(arguments.model) as model:
        torch.set_num_threads(model.threads)
        peer = SentenceTransformer(arguments.model, device="cpu")
        calls = (lambda: model.embed(texts, truncate=True), lambda: peer.encode(texts))
        cosine = float(peer.similarity_pairwise(*(call() for call in calls)).min())
        rounds = [[seconds(call) for call in calls] for _ in range(arguments.rounds)]
    ours, theirs = (len(texts) / median(column) for column in zip(*rounds, strict=True))
    ratio = median(peers / own for own, peers in rounds)
    print(f"texts a second: SKaiNET {ours:.0f}, sentence-transformers {theirs:.0f}")
    print(f"{ratio:.2f} times as fast on {model.threads} threads; lowest cosine {cosine:.6f}")
    sys.exit(ratio < 1 or cosine < LEAST_COSINE)


if __name__ == "__main__":
    main()
