"""The report that ends a conversion: the file's size, and how far it is from its source."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from skainet.api.comparison import compare_logits
from skainet.architectures import describe
from skainet.architectures.heads.registry import is_head_alone
from skainet.errors import SkainetError
from skainet.formats import Checkpoint, open_checkpoint
from skainet.quantization import forward
from skainet.runtime.threads import thread_count
from skainet.tensors.packed import count_values
from skainet.text import Tokenizer

_log = logging.getLogger(__name__)
_PASSAGE_TOKENS = 65
"""Each passage takes one step, so that the report costs a small part of the quickest conversion."""
_PASSAGES = (
    "The ferry had stopped running by the time we reached the harbour, so we asked at the inn "
    "whether anyone could take us across. The landlord said that his brother had a boat, but that "
    "the wind was rising and nobody with any sense would go out before morning. We took two rooms, "
    "ate some bread and cheese, and listened to the rain on the roof until we fell asleep.",
    'def count_words(path):\n    """Return how often each word occurs in a file."""\n'
    '    counts = {}\n    with open(path, encoding="utf-8") as file:\n        for line in file:\n'
    "            for word in line.lower().split():\n"
    "                counts[word] = counts.get(word, 0) + 1\n    return counts\n",
    "User: The leaves of my tomato plants are turning yellow. What am I doing wrong?\n"
    "Assistant: The most common cause is too much water. Let the top of the soil dry out before "
    "you water again, and check that the pots can drain. If only the lower leaves are yellow, the "
    "plants may need more nitrogen.\nUser: How often should I feed them?",
)


@dataclass(frozen=True)
class ConversionReport:
    """A converted file beside its source, on a short text that no calibration uses.

    The measures that do not apply are None, as all are if the model cannot be run here.
    """

    path: Path
    nbytes: int
    bits_per_weight: float
    companions: tuple[Path, ...] = ()
    """The files that were written beside it: a projector, or a prediction head."""
    n_tokens: int = 0
    """How many tokens were compared."""
    kl: float | None = None
    top_token_agreement: float | None = None
    """These two are as in `Comparison`."""
    cosine: float | None = None
    """For a model that pools, the mean cosine between its hidden states and the source's."""


def report_on(path: Path, companions: tuple[Path, ...], source: Checkpoint) -> ConversionReport:
    """Measure a file against the checkpoint that it was written from."""
    written = open_checkpoint(path)
    tensors = written.tensors.values()
    bits = 8 * sum(tensor.nbytes for tensor in tensors) / count_values(tensors)
    report = ConversionReport(path, path.stat().st_size, bits, companions)
    try:
        return report if is_head_alone(source) else _measured(report, written, source)
    except SkainetError as error:
        _log.warning("The file was written, but not compared with its source. %s", error)
        return report


def _measured(
    report: ConversionReport, written: Checkpoint, source: Checkpoint
) -> ConversionReport:
    tokenizer, model = Tokenizer(written.read_vocabulary()), describe(written)
    length, threads = min(_PASSAGE_TOKENS, model.default_context), thread_count()
    windows = [
        [token for token in tokenizer.encode(text) if token < model.n_vocab][:length]
        for text in _PASSAGES
    ]
    inputs = [window[:-1] for window in windows]
    expected = list(forward.outputs(describe(source).graph(length), inputs, threads))
    source.release_pages()  # so that only one of the two is in memory
    actual = forward.outputs(model.graph(length), inputs, threads)
    report = replace(report, n_tokens=sum(map(len, inputs)))
    if model.pooling:
        a, b = np.concatenate(list(actual)), np.concatenate(expected)
        cosines = np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b)).clip(1e-30)
        return replace(report, cosine=min(1.0, float(cosines.mean())))
    found = compare_logits(actual, expected, windows)
    return replace(report, kl=found.kl, top_token_agreement=found.top_token_agreement)
