"""`compare`: how far one model's predictions are from those of another, on the same tokens."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from skainet.api.conversion.on_demand import converts_on_demand
from skainet.api.inputs import checked_ids
from skainet.api.progress import Progress, Report, reporting
from skainet.api.results import Perplexity
from skainet.api.scoring import PERPLEXITY_WINDOW, perplexity_windows
from skainet.architectures import describe, open_supported
from skainet.assembly.options import MAX_TOKENS
from skainet.errors import ArgumentError, ModelFileError
from skainet.formats import Source
from skainet.formats.vocabulary import TokenType, Vocabulary
from skainet.formats.watch import Watch
from skainet.quantization import forward
from skainet.runtime.counts import checked_count
from skainet.runtime.threads import thread_count
from skainet.tensors import Floats
from skainet.tensors.divergence import kl_divergence, log_softmax
from skainet.text import Tokenizer

_VALUES_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Comparison:
    """A model beside a reference, averaged over the tokens of a text."""

    kl: float
    """The KL divergence of its predictions from the reference's, in nats. Equal ones give 0."""
    top_token_agreement: float
    """The share of the positions at which both find the same token likeliest."""
    model: Perplexity
    reference: Perplexity


@converts_on_demand
def compare(
    source: Source,
    reference: Source,
    text: str,
    *,
    context: int | None = None,
    quantize: str | None = None,
    backend: str | None = None,
    threads: int | None = None,
    progress: Progress = None,
) -> Comparison:
    """Compare two models that have one vocabulary, such as a quantised file and its source.

    The text is cut as by `Model.perplexity`, into windows of `context` tokens. The models run in
    step, so memory does not grow with it. `quantize` applies to `source` alone.
    """
    threads = thread_count(threads)
    with Watch().reading() as check_files, reporting(progress, "token") as report:
        ours, theirs = checkpoints = open_supported(source), open_supported(reference)
        models = describe(ours, quantize, threads=threads), describe(theirs)
        for checkpoint, model in zip(checkpoints, models, strict=True):
            if model.pooling:
                raise ArgumentError(f"{checkpoint.name} predicts no tokens: it is to {model.task}.")
        vocabulary = theirs.read_vocabulary()
        if models[0].n_vocab != models[1].n_vocab or _differ(ours.read_vocabulary(), vocabulary):
            raise ArgumentError(
                f"{ours.name} and {theirs.name} have different vocabularies, so their predictions "
                "cannot be compared."
            )
        usual = min(PERPLEXITY_WINDOW, *(model.default_context for model in models))
        window = checked_count("context", usual if context is None else context, MAX_TOKENS)
        tokenizer = Tokenizer(vocabulary)
        ids = checked_ids(tokenizer.encode(text), models[0].n_vocab)
        windows = list(perplexity_windows(ids, window, tokenizer))
        inputs = [each[:-1] for each in windows]
        actual, expected = (
            forward.outputs(m.graph(window), inputs, threads, backend) for m in models
        )

        def after_step(done: int, total: int) -> None:
            check_files()
            if report:
                report(done, total)

        return compare_logits(actual, expected, windows, after_step)


def compare_logits(
    actual: Iterable[Floats],
    expected: Iterable[Floats],
    windows: Sequence[list[int]],
    report: Report | None = None,
) -> Comparison:
    """Compare, step by step, two models' logits for all but the last token of each window."""
    targets = np.concatenate([window[1:] for window in windows])
    kl, logprobs, n_agreeing, done = 0.0, np.zeros(2), 0, 0
    for part in zip(_few_rows(actual), _few_rows(expected), strict=True):
        ours, theirs = both = [log_softmax(logits) for logits in part]
        rows = np.arange(len(ours))
        kl += float(kl_divergence(theirs, ours).sum(dtype=np.float64))
        n_agreeing += int(np.sum(ours.argmax(1) == theirs.argmax(1)))
        logprobs += [each[rows, targets[done + rows]].sum(dtype=np.float64) for each in both]
        done += len(rows)
        if np.isnan(kl):
            raise ModelFileError("A model gives logits that are not finite; it is damaged.")
        if report:
            report(done, len(targets))
    model, reference = (Perplexity(float(total), done) for total in logprobs)
    return Comparison(kl / done, n_agreeing / done, model, reference)


def _few_rows(steps: Iterable[Floats]) -> Iterator[Floats]:
    """Cut the logits of each step into parts whose temporaries stay in the CPU's cache."""
    for logits in steps:
        n_rows = max(1, _VALUES_AT_ONCE // logits.shape[1])
        yield from (logits[start : start + n_rows] for start in range(0, len(logits), n_rows))


def _differ(a: Vocabulary, b: Vocabulary) -> bool:
    """Whether an id means different tokens. Converters spell padding and added words variously."""
    spelt_alike = (TokenType.NORMAL, TokenType.CONTROL)
    tokens = zip(a.tokens, b.tokens, a.token_types.tolist(), b.token_types.tolist(), strict=False)
    return a.algorithm != b.algorithm or any(
        one != other and kind in spelt_alike and other_kind in spelt_alike
        for one, other, kind, other_kind in tokens
    )
