"""The target for the prefix store: whatever is in its folder, the answer is the same."""

import shutil

import skainet
import tiny
from fuzz.edits import edited_bytes

_OPTIONS = {"max_tokens": 2, "temperature": 0, "ignore_eos": True, "logprobs": 0}


def _damage(path, others, draw):
    data, other = path.read_bytes(), draw.choice(others)
    match kind := draw.choice(["edited", "edited", "another's", "missing", "folder", "partial"]):
        case "edited":
            path.write_bytes(edited_bytes(data, draw))
        case "another's":
            path.write_bytes(other)
        case "partial":
            path.rename(path.with_suffix(".x.partial"))
        case _:
            path.unlink()
            if kind == "folder":
                path.mkdir()
    draw.note(len(data), kind)


def store(folder):
    """Pages of full attention and of a window, and recurrent states."""
    expected = {}

    def answer(name, path):
        with skainet.load(tiny.model(name, "model.gguf"), threads=1, prefix_store=path) as model:
            return model.generate(list(range(5, 205)), **_OPTIONS)

    def check(draw):
        if (name := draw.choice(["llama", "gemma3", "qwen35"])) not in expected:
            expected[name] = answer(name, folder / name).logprobs
        shutil.rmtree(folder / "damaged", ignore_errors=True)
        paths = sorted(shutil.copytree(folder / name, folder / "damaged").glob("*/*.entry"))
        contents = [path.read_bytes() for path in paths]
        for path in draw.sample(paths, draw.randint(1, 3)):
            _damage(path, contents, draw)
        assert answer(name, folder / "damaged").logprobs == expected[name]

    yield check
