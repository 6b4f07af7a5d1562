"""Runs one workload on one Python runtime, in a process of its own, and prints its rates as JSON.

    python drivers.py RUNTIME WORKLOAD_JSON THREADS

Each runtime samples as llama.cpp does by default. This file imports nothing of the project's at the
top, since a peer may live in another environment.
"""

import json
import random
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

SAMPLING: dict[str, Any] = {"temperature": 0.8, "top_k": 40, "top_p": 0.95}
FIRST_PROMPT = "Once upon a Zanzibarian time"  # a rare word needs all of a tokenizer
PROMPTS = Path(__file__).resolve().parents[3] / "shared" / "data" / "speculation.json"
Rates = dict[str, Any]


def random_ids(count: int) -> list[int]:
    return random.choices(range(1000, 30000), k=count)


def seconds(call: Callable[[], object], at_least: float = 1.0) -> float:
    """The median time of as many calls as fit into `at_least` seconds."""
    times: list[float] = []
    while not times or sum(times) < at_least:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def plain(work: Any, generate: Callable[[list[int], int], object]) -> Rates:
    generate(random_ids(32), 2)
    rates = {"prefill": work.prompt / seconds(lambda: generate(random_ids(work.prompt), 1))}
    if work.generated:
        rates["decode"] = work.generated / seconds(lambda: generate(random_ids(1), work.generated))
    return rates


def copying(model: Any) -> Rates:
    model.chat("Hello", max_tokens=8)
    counts, start = [], time.perf_counter()
    for case in json.loads(PROMPTS.read_text()):
        if case["kind"] == "copy":
            usage = model.chat(case["prompt"], max_tokens=case["max_tokens"], temperature=0).usage
            counts.append((usage.prompt_tokens, usage.completion_tokens))
    return {"copying": sum(n for _, n in counts) / (time.perf_counter() - start), "counts": counts}


def skainet(work: Any, threads: int) -> Rates:
    import skainet

    if work.kind == "start":
        skainet.load(work.model, threads=threads).generate(FIRST_PROMPT, max_tokens=1)
        return {"first_token_at": time.time()}
    if work.kind == "copy":
        return copying(skainet.load(work.model, threads=threads))
    model = skainet.load(work.model, threads=threads, context=work.context)
    options = {"ignore_eos": True, "speculate": False, **SAMPLING}
    if work.kind == "plain":
        return plain(work, lambda ids, n: model.generate(ids, max_tokens=n, **options))
    model.generate(random_ids(32), max_tokens=2)
    prompts = [random_ids(work.prompt) for _ in range(work.sequences)]
    prefill = seconds(lambda: model.generate_batch(prompts, max_tokens=1, **options), 0)
    # The prompts are cached now, so this is decoding alone: a step for each new token.
    decode = seconds(lambda: model.generate_batch(prompts, max_tokens=work.generated, **options))
    return {
        "prefill": work.sequences * work.prompt / prefill,
        "decode": work.sequences * work.generated / decode,
    }


def llama_cpp_python(work: Any, threads: int) -> Rates:
    from llama_cpp import Llama

    settings = {"n_threads": threads, "n_threads_batch": threads, "verbose": False}
    if work.kind == "start":
        Llama(work.model, **settings).create_completion(FIRST_PROMPT, max_tokens=1)
        return {"first_token_at": time.time()}
    model = Llama(work.model, n_ctx=work.context, **settings)

    def generate(ids: list[int], count: int) -> None:
        tokens = model.generate(ids, temp=0.8, top_k=40, top_p=0.95)
        for _ in range(count):
            next(tokens)

    return plain(work, generate)


def openvino(work: Any, threads: int) -> Rates:
    import numpy as np
    import openvino as ov
    import openvino_genai

    pipeline = openvino_genai.LLMPipeline(work.model, "CPU", INFERENCE_NUM_THREADS=threads)

    def generate(ids: list[int], count: int) -> None:
        pipeline.generate(ov.Tensor(np.array([ids])), max_new_tokens=count, ignore_eos=True)

    work.generated = 0  # it leads in prefill alone
    return plain(work, generate)


DRIVERS = {"skainet": skainet, "llama-cpp-python": llama_cpp_python, "OpenVINO": openvino}

if __name__ == "__main__":
    runtime, workload, n_threads = sys.argv[1:]
    rates = DRIVERS[runtime](SimpleNamespace(**json.loads(workload)), int(n_threads))
    print(json.dumps(rates), flush=True)
