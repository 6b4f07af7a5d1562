"""What a draft model gains over the peers on open prompts, and what one that is wrong costs.

    python benchmarks/speculation.py smollm2-1.7b-q4_k_m.gguf smollm2-135m-q4_0.gguf \\
        --llama-cpp llama.cpp/build/bin --ik ik_llama.cpp/build/bin

Rates are of decoding at temperature 0.7, as geometric means over twelve prompts; ours include the
draft's prefill. Peers without a draft run llama-bench, which neither samples nor has a prompt to
attend to. With the draft, each peer first tries its settings on one prompt of each kind, and keeps
the best. It exits with 1 unless every row meets its target.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any
from unittest.mock import patch

import skainet
from peers.contenders import LlamaBench
from peers.drafting import TEMPERATURE, DraftingPeer, IkCli, LlamaServer, Run
from peers.workloads import Workload
from skainet.engine.sampling.sampler import Guess, Sampler
from skainet.engine.speculation.lookup import PromptLookup
from support.command_line import parser_for, verdict
from support.rounds import in_turn

TARGETS = {
    "over the best peer without a draft": (2.0, 2.5),
    "over the best peer with the draft": (1.4, 2.0),
    "a draft that is always wrong, over none": (0.97, 0.99),
}
"""For each row, what it must reach and its goal."""
Contenders = dict[str, Callable[[Run], float]]


def load(run: Run) -> skainet.Model:
    """Load the model anew, so that what it learns about the draft counts in the time."""
    model = skainet.load(run.model, draft=run.draft, threads=run.threads)
    model.generate("Hello", max_tokens=16, ignore_eos=True, speculate=False)
    return model


def answer(model: skainet.Model, run: Run, prompt: str, **options: Any) -> skainet.Completion:
    model.clear_cache()
    sampling: dict[str, Any] = {"temperature": TEMPERATURE, "seed": run.seed}
    return model.generate(prompt, max_tokens=run.tokens, **sampling, **options)


def ours(run: Run) -> float:
    with load(run) as model:
        answers = [answer(model, run, prompt) for prompt in run.prompts]
        if answers[0].tokens != answer(model, run, run.prompts[0], speculate=False).tokens:
            sys.exit("Speculation changed the text.")
    return geometric_mean(each.usage.tokens_per_second for each in answers)


def always_wrong(run: Run) -> float:
    """The speed, end to end, of a draft model that is as sure as ever but guesses token 0."""
    guess, seconds = Sampler.guess, {True: 0.0, False: 0.0}

    def spoilt(*arguments: Any) -> Guess | None:
        guessed = guess(*arguments)
        return guessed and guessed._replace(token=0, runner_up=0)

    no_lookup = patch.object(PromptLookup, "propose", lambda *_: {})  # it would hide the loss
    with load(run) as model, no_lookup, patch.object(Sampler, "guess", spoilt):
        for number, prompt in enumerate(run.prompts):
            for speculate in in_turn((True, False), number):
                start = time.perf_counter()
                answer(model, run, prompt, speculate=speculate)
                seconds[speculate] += time.perf_counter() - start
    return seconds[False] / seconds[True]


def undrafted(bench: LlamaBench, run: Run) -> float:
    work = Workload("decode", run.model, prompt=0, generated=run.tokens)
    return float(bench.run(work, run.threads, {})["decode"])


def drafted(peer: DraftingPeer, run: Run) -> float:
    return geometric_mean(peer.rates(run))


def best_setting(settings: Sequence[DraftingPeer], run: Run) -> DraftingPeer:
    rates = {peer: drafted(peer, run) for peer in settings}
    for peer, rate in rates.items():
        print(f"{rate:.1f} tokens/s: {peer.binary.name} {peer.setting}", flush=True)
    return max(rates, key=rates.__getitem__)


def peers(args: argparse.Namespace, sample: Run) -> tuple[Contenders, Contenders]:
    """The peers without the draft, and with it."""
    plain: Contenders = {}
    drafting: Contenders = {}
    for name, folder, settings_of, program in (
        ("llama.cpp", args.llama_cpp, LlamaServer.settings_of, "llama-server"),
        ("ik_llama.cpp", args.ik, IkCli.settings_of, "llama-cli"),
    ):
        if folder:
            for bench in LlamaBench.modes_of(name, folder / "llama-bench"):
                plain[bench.name] = partial(undrafted, bench)
            best = best_setting(settings_of(folder.absolute() / program), sample)
            drafting[f"{name} with the draft"] = partial(drafted, best)
    return plain, drafting


def arguments() -> argparse.Namespace:
    parser = parser_for(__doc__)
    add = parser.add_argument
    add("model", type=os.path.abspath)
    add("draft", type=os.path.abspath)
    add("--llama-cpp", type=Path, help="the folder of its llama-bench and llama-server")
    add("--ik", type=Path, help="the folder of ik_llama.cpp's llama-bench and llama-cli")
    add("--prompts", type=Path, default=Path(__file__).with_name("open_prompts.json"))
    add("--tokens", type=int, default=128)
    add("--threads", type=int, default=os.cpu_count())
    add("--rounds", type=int, default=3)
    args = parser.parse_args()
    if not (args.llama_cpp or args.ik):
        parser.error("give at least one peer")
    return args


def main() -> None:
    args = arguments()
    cases = json.loads(args.prompts.read_bytes())
    with skainet.load(args.model) as model:
        ids = [model.apply_chat_template(case["prompt"]) for case in cases]
        prompts = [model.tokenizer.decode(each, special=True) for each in ids]
    run = Run(args.model, args.draft, args.threads, prompts, args.tokens, seed=0)
    by_kind = {case["kind"]: prompt for case, prompt in zip(cases, prompts, strict=True)}
    sample = replace(run, prompts=list(by_kind.values()))
    plain, drafting = peers(args, replace(sample, tokens=run.tokens // 2))
    contenders = [("SKaiNET", ours), *plain.items(), *drafting.items()]
    rounds = []
    for seed in range(1, args.rounds + 1):
        order = in_turn(contenders, seed - 1)
        rates = {name: measure(replace(run, seed=seed)) for name, measure in order}
        print(", ".join(f"{name} {rate:.1f}" for name, rate in rates.items()), flush=True)
        leads = [rates["SKaiNET"] / max(rates[name] for name in each) for each in (plain, drafting)]
        rounds.append([*leads, always_wrong(replace(run, seed=seed))])
    misses = 0
    for (row, (must, goal)), ratios in zip(TARGETS.items(), zip(*rounds, strict=True), strict=True):
        ratio = median(ratios)
        misses += ratio < must
        print(f"{ratio:.3f} times {row} (must {must}, goal {goal})  {verdict(ratio >= must)}")
    sys.exit(bool(misses))


if __name__ == "__main__":
    main()
