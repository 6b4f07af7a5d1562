"""The logits and probabilities of given tokens."""

import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from skainet.api.inputs import Ids, check_fits, checked_ids, checked_list
from skainet.api.progress import Report
from skainet.api.requests import RequestProcessor
from skainet.api.results import Perplexity, Score
from skainet.engine.evaluation import Evaluation
from skainet.engine.job import Results
from skainet.engine.logprobs import logprob
from skainet.engine.prompt import Prompt
from skainet.engine.stepper import Stepper
from skainet.errors import ArgumentError
from skainet.runtime.caches.prefixes import common_length
from skainet.runtime.counts import checked_count
from skainet.text import ChatPrompt, Tokenizer
from skainet.text.tokens.joining import Joiner
from skainet.text.tokens.tokenizer import check_text

PERPLEXITY_WINDOW = 2048


class _Target:
    """A run of tokens whose probabilities are wanted from position `first` on."""

    def __init__(self, ids: Sequence[int], first: int) -> None:
        self.ids, self.first = array("i", ids), first
        self._logprobs: list[float] = []
        self._is_greedy = True

    def read(self, position: int, results: Results, row: int) -> None:
        token = self.ids[position + 1]
        self._logprobs.append(logprob(results, row, token))
        self._is_greedy &= int(results["top_ids"][row, 0]) == token

    def score(self) -> Score:
        tokens = self.ids[self.first :].tolist()
        return Score(math.fsum(self._logprobs), tokens, self._logprobs, self._is_greedy)


def _read_all(targets: Sequence[_Target], position: int, results: Results, row: int) -> None:
    for target in targets:
        target.read(position, results, row)


def perplexity_windows(ids: list[int], window: int, tokenizer: Tokenizer) -> Iterator[list[int]]:
    """Cut a text so that each token but its first is predicted once, after a BOS if it has one."""
    if min(window, len(ids)) < 2:
        raise ArgumentError("Perplexity needs a text and a window of at least two tokens.")
    has_bos = ids[0] == tokenizer.bos_id and tokenizer.vocabulary.add_bos
    for start in range(1, len(ids), window - 1):
        yield [ids[0 if has_bos else start - 1], *ids[start : start + window - 1]]


class Scorer:
    """Answers `Model.logits`, `score`, `choose` and `perplexity`."""

    def __init__(self, requests: RequestProcessor, stepper: Stepper) -> None:
        self._requests, self._stepper = requests, stepper
        self._tokenizer = requests.tokenizer

    def logits(self, ids: Ids) -> NDArray[np.float32]:
        tokens = checked_ids(ids, self._requests.n_vocab)
        check_fits(len(tokens), self._requests.context)
        logits = np.empty((len(tokens), self._requests.n_vocab), np.float32)

        def copy(position: int, results: Results, row: int) -> None:
            logits[position] = results["logits"][row]

        self._stepper.run([Evaluation(Prompt(tokens), 0, copy)])
        return logits

    def score(self, context: str | Ids, continuations: Iterable[str | Ids]) -> list[Score]:
        ids_of = self._requests.ids
        self._requests.refuse_if_huge(context)
        joiner = Joiner(self._tokenizer, context) if isinstance(context, str) else None
        start = joiner.ids if joiner else ids_of(context)
        targets = []
        for continuation in checked_list(continuations, "continuations"):
            self._requests.refuse_if_huge(continuation)
            if not isinstance(continuation, str):
                ids = start + ids_of(continuation)
            else:
                check_text(continuation, "A continuation")
                if joiner:
                    ids = joiner.joined(continuation)
                else:
                    ids = start + self._tokenizer.encode_parts([continuation], continues=True)
            targets.append(self._target(ids, common_length(array("i", start), array("i", ids))))
        return self._scores(targets)

    def choose(self, chat: ChatPrompt, labels: Iterable[str]) -> dict[str, float]:
        names = checked_list(labels, "labels")
        for name in names:
            check_text(name, "A label")
        spellings = [tuple(self._tokenizer.encode(name, add_bos=False)) for name in names]
        if not names or not all(spellings) or len(set(spellings)) < len(names):
            raise ArgumentError("labels must be one or more different strings, none empty.")
        targets = [self._target([*chat.ids, *ids], len(chat.ids)) for ids in spellings]
        scores = self._scores(targets, chat)
        shares = _exclusive_shares({tuple(score.tokens): score.logprob for score in scores})
        return {name: shares[ids] for name, ids in zip(names, spellings, strict=True)}

    def perplexity(
        self, text: str | Ids, window: int | None, progress: Report | None
    ) -> Perplexity:
        context, tokenizer = self._requests.context, self._tokenizer
        window = min(PERPLEXITY_WINDOW, context) if window is None else window
        window = checked_count("window", window, context)
        ids = self._requests.ids(text)
        total, done = 0.0, 0
        for part in perplexity_windows(ids, window, tokenizer):
            total += self._scores([self._target(part, 1)])[0].logprob
            done += len(part) - 1
            if progress:
                progress(done, len(ids) - 1)
        return Perplexity(total, len(ids) - 1)

    def _target(self, ids: list[int], first: int) -> _Target:
        if not first:  # nothing predicts a first token, so the text starts as a document does
            bos_id, eos_id = self._tokenizer.bos_id, min(self._tokenizer.eos_ids, default=0)
            ids, first = [eos_id if bos_id is None else bos_id, *ids], 1
        check_fits(len(ids), self._requests.context)
        return _Target(checked_ids(ids, self._requests.n_vocab), first)

    def _scores(self, targets: Sequence[_Target], chat: ChatPrompt | None = None) -> list[Score]:
        """Score the targets. Those that differ only in their last token share one job."""
        groups: dict[tuple[bytes, int], list[_Target]] = {}
        for target in targets:
            if target.first < len(target.ids):
                groups.setdefault((target.ids[:-1].tobytes(), target.first), []).append(target)
        prompt = partial(self._requests.prompt, chat=chat)
        self._stepper.run(
            [
                Evaluation(prompt(group[0].ids[:-1]), first - 1, partial(_read_all, group))
                for (_, first), group in groups.items()
            ]
        )
        return [target.score() for target in targets]


def _exclusive_shares(logprobs: dict[tuple[int, ...], float]) -> dict[tuple[int, ...], float]:
    """Normalise the labels' probabilities. One that begins a longer one loses that one's share."""
    best = max(logprobs.values())
    weights = {ids: math.exp(value - best) for ids, value in logprobs.items()}
    own = dict(weights)
    for ids, weight in weights.items():
        if stem := next((ids[:n] for n in range(len(ids) - 1, 0, -1) if ids[:n] in own), None):
            own[stem] = max(0.0, own[stem] - weight)
    total = math.fsum(own.values())
    return {ids: weight / total for ids, weight in own.items()}
