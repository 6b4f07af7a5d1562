"""Fuzzes a reader: python fuzz/model_files.py {gguf,safetensors,llama2c} -max_total_time=40

An input's first byte picks one of a small model's files, and the rest replaces all of that file
but its weights. The model must then open, or be refused with one printable line of our own.
"""

import random
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

with atheris.instrument_imports(include=["skainet"]):
    from formats import samples
    from formats.exercise import complaint, with_json_edit

WEIGHT_BYTES = sum(values.nbytes for values in samples.WEIGHTS.values())
LLAMA2C_HEADER_BYTES = 28


class Target:
    """A file of the model, cut into the head that is fuzzed and any weights that follow it."""

    def __init__(self, path):
        self.path = path
        data = path.read_bytes()
        cuts = {"m.gguf": len(data) - WEIGHT_BYTES, "m.bin": LLAMA2C_HEADER_BYTES}
        cut = cuts.get(path.name, len(data))
        self.head, self.weights = data[:cut], data[cut:]
        if path.suffix == ".safetensors":
            self.head, self.weights = samples.split_safetensors(data)

    def write(self, head):
        if self.path.suffix == ".safetensors":
            self.path.write_bytes(samples.join_safetensors(head, self.weights))
        else:
            self.path.write_bytes(head + self.weights)


def mutate(data, max_size, seed):
    """A changed byte seldom leaves JSON valid, so most mutations of it edit its tree instead."""
    if seed % 4:
        with suppress(ValueError, RecursionError):
            return (data[:1] + with_json_edit(data[1:], random.Random(seed)))[:max_size]
    return atheris.Mutate(data, max_size)


def fuzz(kind, options, folder, corpus):
    source, _ = samples.write_sample(kind, folder)
    targets = [Target(path) for path in sorted(folder.iterdir())]
    for index, target in enumerate(targets):
        (corpus / target.path.name).write_bytes(bytes([index]) + target.head)

    def check(data):
        target = targets[data[0] % len(targets) if data else 0]
        target.write(data[1:])
        complaint(source)
        if len(targets) > 1:
            target.write(target.head)

    usual = ["-timeout=2", "-rss_limit_mb=512", "-keep_seed=1", "-max_len=10000", "-len_control=0"]
    atheris.Setup([sys.argv[0], *usual, *options, str(corpus)], check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in samples.KINDS:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as corpus:
        fuzz(sys.argv[1], sys.argv[2:], Path(folder), Path(corpus))
