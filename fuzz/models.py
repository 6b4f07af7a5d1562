"""Targets that edit one file of a tiny model, and then load and run the model."""

import json
import shutil
from functools import cache

import numpy as np

import skainet
import tiny
from formats import exercise, samples
from fuzz.files import edited_file
from tiny import heads as tiny_heads
from tiny import idefics3, photos, stages, variants
from tiny import towers as tiny_towers

TEXT = "Hello, Wörld!\n  12345 <s> 😀"
_VARIANTS = [
    name
    for name, (_, settings) in variants.DECODERS.items()
    if settings.get("vocab_size") == variants.LOADABLE["vocab_size"]
]
_GREEDY = {"max_tokens": 3, "temperature": 0, "ignore_eos": True, "logprobs": 0}


def _copies(folder, write):
    """Gives a sample's folder by its name. `write(name, path)` makes each when it is first used."""

    @cache
    def sample(name):
        write(name, folder / name / "hf")
        return folder / name

    return sample


def _as_gguf(sample):
    path = sample / "gguf" / "m.gguf"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        skainet.convert(sample / "hf", path)
    return path


def _settings_of(folder):
    """Its files of settings, less the tokenizer's, which has a target of its own."""
    return sorted(path for path in folder.rglob("*.json") if "tokenizer" not in path.name)


def _logprobs(completion):
    return [entry.logprob for entry in completion.logprobs]


def _check_runs(source, run, draw, scratch):
    """A model that loads gives numbers, and a conversion of it gives the same ones."""
    with skainet.load(source, threads=1) as model:
        numbers = run(model)
    assert np.isfinite(numbers).all(), numbers
    if source.is_dir() and draw.chance(0.3):
        scratch.mkdir()
        try:
            with skainet.load(skainet.convert(source, scratch / "m.gguf"), threads=1) as model:
                np.testing.assert_allclose(run(model), numbers, atol=0.05)
        finally:
            shutil.rmtree(scratch)


def formats(folder):
    """The files of each format, which are read but not run."""
    sources = []
    for kind in samples.KINDS:
        (folder / kind).mkdir()
        sources.append((samples.write_sample(kind, folder / kind)[0], folder / kind))

    def check(draw):
        source, files = draw.choice(sources)
        with edited_file(draw.choice(sorted(files.iterdir())), draw, weights=True):
            exercise.read_everything(source)

    yield check


def families(folder):
    """config.json, and the keys and tensors of a GGUF."""

    def write(name, path):
        if name in tiny.MODELS:
            shutil.copytree(tiny.model(name, "hf"), path)
        else:
            variants.write(name, shutil.copytree(tiny.HERE / "vocabularies" / "qwen2", path))

    sample, definitions = _copies(folder, write), list(map(tiny.definition, tiny.MODELS))
    configs = [each["config"] for each in definitions] + [s for _, s in variants.DECODERS.values()]
    settings = {key: value for config in configs for key, value in config.items()}
    keys = {key.partition(".")[2]: v for each in definitions for key, v in each["gguf"].items()}

    def run(model):
        return _logprobs(model.generate(list(range(5, 25)), **_GREEDY))

    def check(draw):
        chosen = sample(draw.choice(draw.choice([tiny.MODELS, _VARIANTS])))
        source = chosen / "hf" if draw.chance(0.5) else _as_gguf(chosen)
        path, extras = (source / "config.json", settings) if source.is_dir() else (source, keys)
        with edited_file(path, draw, extras):
            _check_runs(source, run, draw, folder / "out")

    yield check


def towers(folder):
    """The settings of a model that sees, and its mmproj file."""

    def write(name, path):
        shutil.copytree(
            (idefics3.model() if name == "idefics3" else tiny_towers.model(name))[0], path
        )

    sample = _copies(folder, write)
    extras = {"do_resize": False, "do_rescale": False, "rescale_factor": 0.5, "resample": 2}
    extras |= {"do_normalize": False, "do_image_splitting": False, "do_pan_and_scan": True}
    extras |= {"min_pixels": 64, "max_pixels": 999, "vision.image_size": 32}

    def run(model):
        return _logprobs(model.chat([photos.asking(photos.photo(0))], **_GREEDY))

    def check(draw):
        chosen = sample(draw.choice(["idefics3", *tiny_towers.MODELS]))
        if draw.chance(0.5):
            source, path = chosen / "hf", draw.choice(_settings_of(chosen / "hf"))
        else:
            source, path = _as_gguf(chosen), chosen / "gguf" / "mmproj-m.gguf"
        with edited_file(path, draw, extras):
            _check_runs(source, run, draw, folder / "out")

    yield check


def heads(folder):
    """A prediction head or an assistant. Whatever it drafts, the answer is the model's own."""
    names = [*tiny_heads.ASSISTANTS, *(name for name in tiny_heads.QWENS if name in tiny.MODELS)]

    def answer(source, **options):
        with skainet.load(source, threads=1, **options) as model:
            return model.generate(tiny_heads.IDS[:20].tolist(), **_GREEDY | {"max_tokens": 6})

    @cache
    def sample(name):
        path = shutil.copytree(tiny_heads.split(name).parent, folder / name) / "split"
        return path, answer(path / "model.gguf", draft=False).logprobs

    def check(draw):
        path, expected = sample(name := draw.choice(names))
        head = file = path / "mtp-model.gguf"
        if name in tiny_heads.ASSISTANTS and draw.chance(0.4):
            head = path.with_name("hf")
            file = head / draw.choice(["config.json", "config.json", "model.safetensors"])
        options = {"draft": head} if head.is_dir() or draw.chance(0.6) else {}
        with edited_file(file, draw, weights=draw.chance(0.3)):
            assert answer(path / "model.gguf", **options).logprobs == expected

    yield check


def retrievers(folder):
    """The modules of sentence-transformers, and what a conversion makes of them."""
    sample = _copies(folder, lambda name, path: getattr(stages, name)(path))

    def run(model):
        if model.task == "rerank":
            return sorted(ranked.score for ranked in model.rerank("Who?", ["A cat.", "Dogs"]))
        return model.embed(["A cat.", "Dogs"])

    def check(draw):
        chosen = sample(draw.choice(["embedder", "embedder", "reranker"]))
        source = path = _as_gguf(chosen)
        if draw.chance(0.7):
            source = chosen / "hf"
            path = draw.choice(_settings_of(source) + sorted(source.glob("*/*.safetensors")))
        with edited_file(path, draw, stages.OTHER_SETTINGS):
            _check_runs(source, run, draw, folder / "out")

    yield check


def tokenizers(folder):
    """tokenizer.json, tokenizer.model, vocab.txt, and the settings beside them."""
    shutil.copytree(tiny.HERE / "vocabularies", folder, dirs_exist_ok=True)
    for name in ("llama", "gemma"):
        (shutil.copytree(folder / name, folder / f"{name}-pieces") / "tokenizer.json").unlink()
    stages.write_wordpiece(folder / "wordpiece")
    stages.write_unigram(folder / "unigram")
    added = {"added_tokens.json": {"<x>": 384}, "special_tokens_map.json": {"eos_token": "</s>"}}
    for name, content in added.items():
        (folder / "llama-pieces" / name).write_text(json.dumps(content))
    samples = sorted(folder.iterdir())
    extras = {"do_lower_case": True, "strip_accents": True, "add_prefix_space": True}
    extras |= {"legacy": False, "tokenizer_class": "BertTokenizer", "model_max_length": 9}
    extras |= {"extra_special_tokens": {"a": "<a>"}, "additional_special_tokens": ["<a>"]}
    extras |= {"chat_template": [{"name": "default", "template": "{{ messages }}"}]}

    def check(draw):
        source = draw.choice(samples)
        with edited_file(draw.choice(sorted(source.iterdir())), draw, extras):
            tokenizer = skainet.load_tokenizer(source)
            ids = tokenizer.encode(TEXT)
            assert all(0 <= each < tokenizer.size for each in ids), ids
            tokenizer.decode([*ids, *range(tokenizer.size)]).encode()

    yield check
