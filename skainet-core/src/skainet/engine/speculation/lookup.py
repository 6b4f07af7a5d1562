"""Prompt lookup: guess that the text goes on as it did the last time it ended like this."""

from collections.abc import Sequence
from itertools import count

from skainet.engine.generation import Generation
from skainet.engine.job import Job, Work
from skainet.engine.speculation.drafter import Draft
from skainet.engine.speculation.prices import Prices
from skainet.runtime.caches.prefixes import Tokens

_KEY_LENGTHS = (4, 2, 1)
_PRIOR = (0.2, 0.35, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.88, 0.9, 0.92, 0.95)
"""The chance that a guess is right, after a match of 1, 2, ... or more tokens."""
_PRIOR_WEIGHT = 4  # in trials
_MEMORY = 32  # the chances follow about this many of the latest trials
_LEAST_CHANCE = 0.12  # a less likely token would not pay for its row


class PromptLookup:
    """The `Drafter` that searches each job's own tokens."""

    def __init__(self) -> None:
        self._indexes: dict[Job, NgramIndex] = {}

    def propose(self, jobs: Sequence[Generation], prices: Prices) -> dict[Generation, Draft]:
        drafts = {}
        for job in jobs:
            if job not in self._indexes:
                self._indexes[job] = NgramIndex(job.tokens)
            drafts[job] = self._indexes[job].draft(prices.longest(job))
        return drafts

    def follow(self, step: Sequence[Work]) -> None:
        """Do nothing: an index scores each of its guesses itself, drafted or not."""

    def release(self, job: Job) -> None:
        self._indexes.pop(job, None)

    def clear_cache(self) -> None:
        """Do nothing: an index ends with its job."""


class NgramIndex:
    """Follows one job's tokens, and learns how often a match of each length goes on."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._n_seen = len(tokens) - 1
        self._after: dict[tuple[int, ...], int] = {}  # n-gram -> the position after its latest use
        for n in _KEY_LENGTHS:
            grams = zip(*(tokens[shift:-1] for shift in range(n)), strict=False)
            self._after.update(zip(grams, count(n)))
        self._source = 0  # the position of the guess for the next token
        self._matched = 0  # how many tokens before it equal the latest ones
        self._chances = list(_PRIOR)
        self._trials = [_PRIOR_WEIGHT] * len(_PRIOR)

    def draft(self, most: int) -> Draft:
        """Up to `most` tokens that followed the best match of the latest ones."""
        while self._n_seen < len(self._tokens):
            self._see_next()
        tokens, period = self._tokens, len(self._tokens) - self._source
        draft: list[int] = []
        chances: list[float] = []
        chance = 1.0
        for index in range(most if self._matched else 0):
            chance *= self._chances[min(self._matched + index, len(_PRIOR)) - 1]
            if chance < _LEAST_CHANCE:
                break
            draft.append(tokens[self._source + index % period])
            chances.append(chance)
        return Draft(draft, chances)

    def _see_next(self) -> None:
        tokens = self._tokens
        end = self._n_seen = self._n_seen + 1
        if self._matched:
            is_right = tokens[self._source] == tokens[end - 1]
            self._score(min(self._matched, len(_PRIOR)) - 1, is_right)
            self._source += 1
            self._matched = self._matched + 1 if is_right else 0
        for n in _KEY_LENGTHS:
            key = tuple(tokens[max(0, end - n) : end])
            if self._matched < n and (source := self._after.get(key, end)) < end:
                self._source, self._matched = source, self._match_length(source, end)
            self._after[key] = end

    def _score(self, level: int, is_right: bool) -> None:
        self._trials[level] = min(self._trials[level] + 1, _MEMORY)
        self._chances[level] += (is_right - self._chances[level]) / self._trials[level]

    def _match_length(self, source: int, end: int) -> int:
        tokens, most = self._tokens, min(source, len(_PRIOR))
        return next((n for n in range(most) if tokens[source - n - 1] != tokens[end - n - 1]), most)
