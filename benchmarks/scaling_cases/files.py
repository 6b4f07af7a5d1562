"""The calls that read and write models, the hub's cache, the prefix store and traces."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import skainet
from scaling_cases import hub, inputs
from scaling_cases.case import Case, tenfold
from scaling_cases.models import Models
from tiny import adapters

_WIDTH = 256


def cases(models: Models) -> Iterator[Case]:
    yield from _opening_cases(models)
    yield from _conversion_cases(models)
    yield from _cache_cases(models)
    yield from _store_cases(models)

    def trace(n_tokens: int) -> None:
        with skainet.load(models.tiny_folder, threads=1, trace=(trace := skainet.Trace())) as model:
            model.generate("Go.", max_tokens=n_tokens, ignore_eos=True, speculate=False)
        trace.save(models.new_folder() / "trace.json")

    def compare(text: str) -> None:
        skainet.compare(models.tiny_folder, models.tiny_folder, text, threads=1)

    yield tenfold("Trace.save", 2000, "steps", int, trace)
    yield tenfold("compare", 30_000, "tokens", inputs.prose, compare)


def _opening_cases(models: Models) -> Iterator[Case]:
    def load(source: Path) -> None:
        skainet.load(source).close()

    sizes, deep = (min(models.files), max(models.files)), cache(models.random)
    for call in (load, skainet.plan, skainet.inspect, skainet.fingerprint, skainet.load_tokenizer):
        yield Case(call.__name__, "MB of model", sizes, models.files.get, call)
    for call in (load, skainet.plan, skainet.inspect):
        yield tenfold(call.__name__, 200, "layers", deep, call)


def _conversion_cases(models: Models) -> Iterator[Case]:
    source = cache(partial(models.random, width=_WIDTH))

    def convert(n_layers: int, **options: object) -> None:
        skainet.convert(source(n_layers), models.new_folder() / "out.gguf", **options)

    def sized(n_layers: int) -> None:
        size = skainet.inspect(source(n_layers)).n_parameters * 0.7 + 100_000
        convert(n_layers, size=size, calibration=text(2000))

    def merged(n_layers: int) -> None:
        names = [f"model.layers.{layer}.self_attn.q_proj" for layer in range(n_layers)]
        adapters.write(folder := models.new_folder(), dict.fromkeys(names, (_WIDTH, _WIDTH)))
        convert(n_layers, adapter=folder)

    def text(n: int) -> Path:
        (path := models.new_folder() / "text.txt").write_text(inputs.prose(n), "utf-8")
        return path

    def calibrated(path: Path) -> None:
        convert(1, quantize="Q4_K_M", calibration=path)

    def layers(n: int) -> int:
        source(n)
        return n

    yield tenfold("convert, adapter", 30, "layers", layers, merged)
    # The number of probes grows up to three layers, and no further.
    yield Case("convert, size", "layers", (3, 9), layers, sized)
    yield tenfold("convert, calibration", 50_000, "characters", text, calibrated)


def _cache_cases(models: Models) -> Iterator[Case]:
    def within(call: Callable[[], object], cache: Path) -> None:
        with hub.using_cache(cache):
            call()

    def pull(cache: Path) -> None:
        with hub.publishing(models.tiny_folder, cache):
            skainet.pull("owner/model")

    calls = {
        "list_models": skainet.list_models,
        "cached_path": partial(skainet.cached_path, "owner/model0"),
        "remove": partial(skainet.remove, "owner/model0"),
    }
    for name, call in calls.items():
        yield tenfold(name, 200, "cached models", models.hub_cache, partial(within, call))
    yield tenfold("pull", 200, "cached models", models.hub_cache, pull)


def _store_cases(models: Models) -> Iterator[Case]:
    def answer(prompts: list[str], store: Path) -> Path:
        with skainet.load(models.tiny_folder, threads=1, prefix_store=store) as model:
            model.generate_batch(prompts)
        return store

    def prompts(n: int) -> list[str]:
        return [line.ljust(200) for line in inputs.lines(n)]

    def fill(n: int) -> Path:
        return answer(prompts(n), models.new_folder())

    def stored(n_tokens: int) -> tuple[list[str], Path]:
        return [prompt := inputs.prose(n_tokens)], answer([prompt], models.new_folder())

    yield tenfold("prefix_store, writing", 1000, "prompts", int, fill)
    yield tenfold("prefix_store, one hit", 1000, "prompts", fill, partial(answer, prompts(1)))
    yield tenfold("prefix_store, reading", 15_000, "tokens", stored, lambda given: answer(*given))
