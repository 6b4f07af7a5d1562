"""The commands. `serve` has its endpoints; `backends` and `completion` take no input."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from click.testing import CliRunner

from scaling_cases import hub, inputs
from scaling_cases.case import Case, tenfold
from scaling_cases.models import Models
from skainet_cli.main import main


def run(*words: object, lines: list[str] | None = None) -> None:
    result = CliRunner().invoke(main, list(map(str, words)), "\n".join(lines or []))
    if result.exit_code:
        raise RuntimeError(result.output) from result.exception


def cases(models: Models) -> Iterator[Case]:
    yield from _model_cases(models)
    yield from _line_cases(models)
    yield from _batch_cases(models)
    yield from _cache_cases(models)


def _model_cases(models: Models) -> Iterator[Case]:
    def on_model(name: str, rest: list[object], path: Path) -> None:
        run(name, path, *rest)

    commands: dict[str, list[object]] = {
        "inspect": [],
        "plan": [],
        "run": ["Hello", "--raw", "-n1"],
        "bench": ["-p128", "-n16", "-r1"],
        "decode": ["-n20"],
        "race": ["--backend=native", "--encoding=Q8_0"],
        "convert": [models.new_folder() / "out.gguf", "--quantize=Q8_0", "--force"],
    }
    sizes = min(models.files), max(models.files)
    for name, rest in commands.items():
        call = partial(on_model, name, rest)
        yield Case(f"skainet {name}", "MB of model", sizes, models.files.get, call)


def _line_cases(models: Models) -> Iterator[Case]:
    def case(name: str, size: int, call: Callable[[list[str]], None]) -> Case:
        return tenfold(f"skainet {name}", size, "lines", inputs.lines, call)

    def on_tiny(name: str, *rest: str, lines: list[str]) -> None:
        run(name, models.tiny_folder, "-t1", *rest, lines=lines)

    def embed(lines: list[str]) -> None:
        run("embed", models.embedder_folder, "-t1", lines=lines)

    def rerank(lines: list[str]) -> None:
        run("rerank", models.reranker_folder, "Why?", "-t1", lines=lines)

    def write(n_tokens: int) -> None:
        on_tiny("run", "Go.", "--ignore-eos", f"-n{n_tokens}", lines=[])

    yield case("chat", 50, lambda lines: on_tiny("chat", lines=lines))
    yield case("perplexity", 1000, lambda lines: on_tiny("perplexity", "-", lines=lines))
    yield case("embed", 10_000, embed)
    yield case("rerank", 10_000, rerank)
    yield tenfold("skainet run", 3000, "new tokens", int, write)


def _batch_cases(models: Models) -> Iterator[Case]:
    def new_job(n: int) -> Path:
        entries = (json.dumps({"prompt": line[:16]}) for line in inputs.lines(n))
        (path := models.new_folder() / "in.jsonl").write_text("\n".join(entries))
        return path

    def batch(path: Path) -> Path:
        run("batch", models.tiny_folder, path, path.with_name("out.jsonl"), "-t1")
        return path

    yield tenfold("skainet batch", 5000, "lines", new_job, batch)
    yield tenfold("skainet batch, resumed", 5000, "lines", lambda n: batch(new_job(n)), batch)


def _cache_cases(models: Models) -> Iterator[Case]:
    def within(words: list[str], cache: Path) -> None:
        with hub.using_cache(cache):
            run(*words)

    def pull(folder: Path) -> None:
        with hub.publishing(folder, models.new_folder()):
            run("pull", "owner/model")

    for words in (["list"], ["rm", "--yes", "owner/model0"]):
        call = partial(within, words)
        yield tenfold(f"skainet {words[0]}", 200, "cached models", models.hub_cache, call)
    yield tenfold("skainet pull", 20, "layers", partial(models.random, width=256), pull)
