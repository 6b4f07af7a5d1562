"""Embedding and reranking against ONNX Runtime, interleaved.

    python benchmarks/embeddings.py

It exits with 1 unless we are twice as fast, at Q8_0 against its int8 and in floats against its
floats; one short query is no slower; and the results agree. "Floats" is the better of the default
and BF16. Both sides start from the texts, so that tokenizing counts.
"""

import random
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median

import numpy as np
from huggingface_hub import hf_hub_download

import skainet
from peers.drivers import seconds
from peers.onnx_encoders import OnnxEncoder, exported_reranker
from support.command_line import parser_for, verdict

EMBEDDER, ONNX_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "How do I catch an exception?"
OURS = {"Q8_0": "int8", "default": "floats", "BF16": "floats"}
"""Each of our encodings, and its peer."""
LEAST_RATIO, LEAST_COSINE = 2, 0.999
REST_SECONDS = 0.15
"""ONNX Runtime's threads spin after a call, and would take the next contender's cores."""

Call = Callable[[list[str]], np.ndarray]


def workloads(tokenizer: skainet.Tokenizer) -> dict[str, list[str]]:
    """Runs of words from Python's manual."""
    words, rng = " ".join(topics.values()).split(), random.Random(0)

    def text(n_words: int, n_tokens: int) -> str:
        start = rng.randrange(len(words) - n_words)
        run = words[start : start + n_words]
        totals = np.cumsum([len(tokenizer.encode(word, add_bos=False)) for word in run])
        return " ".join(run[: max(1, np.searchsorted(totals, n_tokens, "right"))])

    return {
        "short texts": [text(rng.randint(4, 20), 64) for _ in range(256)],
        "200-token chunks": [text(200, 200) for _ in range(32)],
        "one query": [QUERY],
    }


def scores(model: skainet.Model, documents: list[str]) -> np.ndarray:
    """The reranker's scores, in the documents' order."""
    ranking = sorted(model.rerank(QUERY, documents), key=lambda ranked: ranked.index)
    return np.array([ranked.score for ranked in ranking])


def least_cosine(rows: np.ndarray, exact: np.ndarray) -> float:
    """The least cosine of matching rows. For scores, which share an offset, the correlation."""
    if rows.ndim == 1:
        return float(np.corrcoef(rows, exact)[0, 1])
    lengths = np.linalg.norm(rows, axis=1) * np.linalg.norm(exact, axis=1)
    return float(((rows * exact).sum(axis=1) / lengths).min())


def timed(call: Call, texts: list[str]) -> float:
    time.sleep(REST_SECONDS)
    return seconds(partial(call, texts), at_least=0.15)


def compare(title: str, calls: dict[str, Call], texts: list[str], rounds: int) -> bool:
    """Print a workload's rows, and say whether it meets its targets."""
    results = {name: call(texts) for name, call in calls.items()}
    times = [{name: timed(call, texts) for name, call in calls.items()} for _ in range(rounds)]
    cosines = {name: least_cosine(rows, results["floats"]) for name, rows in results.items()}
    ratios = {name: median(t[peer] / t[name] for t in times) for name, peer in OURS.items()}
    print(f"\n{title:30} texts/s  ms a call  least cosine  largest error  times the peer")
    for name in calls:
        took, error = median(t[name] for t in times), abs(results[name] - results["floats"]).max()
        who = f"{'SKaiNET' if name in OURS else 'ONNX Runtime'}, {name}"
        figures = f"{len(texts) / took:7.0f} {took * 1e3:10.2f} {cosines[name]:13.6f} {error:14.5f}"
        print(f"  {who:28} {figures}" + (f" {ratios[name]:15.2f}" if name in OURS else ""))
    slowest = min(ratios["Q8_0"], max(ratios["default"], ratios["BF16"]))
    is_fast = slowest >= (LEAST_RATIO if len(texts) > 1 else 1)
    is_close = all(cosines[name] >= LEAST_COSINE for name in OURS)
    print(f"  speed {verdict(is_fast)}, cosine {verdict(is_close)}")
    return is_fast and is_close


def run(task: str, rounds: int, threads: int | None, folder: Path) -> bool:
    is_embedding = task == "embed"
    source = EMBEDDER if is_embedding else RERANKER
    if is_embedding:
        files = [hf_hub_download(ONNX_EMBEDDER, f"onnx/model{n}.onnx") for n in ("_quantized", "")]
    else:
        files = exported_reranker(source, folder)
    with ExitStack() as stack:
        calls: dict[str, Call] = {}
        for name in OURS:
            quantize = None if name == "default" else name
            model = stack.enter_context(skainet.load(source, quantize=quantize, threads=threads))
            calls[name] = model.embed if is_embedding else partial(scores, model)
        for name, file in zip(("int8", "floats"), files, strict=True):
            peer = OnnxEncoder(file, source, model.threads)
            calls[name] = peer.embed if is_embedding else partial(peer.scores, QUERY)
        met = [
            compare(f"{task}: {title}", calls, texts, rounds)
            for title, texts in workloads(model.tokenizer).items()
            if is_embedding or len(texts) > 1
        ]
    return all(met)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--task", choices=["embed", "rerank"], help="default: both")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--onnx", type=Path, help="a folder that keeps the exported reranker")
    given = parser.parse_args()
    tasks = [given.task] if given.task else ["embed", "rerank"]
    with tempfile.TemporaryDirectory() as scratch:
        met = [run(t, given.rounds, given.threads, given.onnx or Path(scratch)) for t in tasks]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
