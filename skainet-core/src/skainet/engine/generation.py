"""The job that turns a prompt into tokens and text."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from skainet.engine.constraints import Constraint
from skainet.engine.job import Job, Results
from skainet.engine.logprobs import TokenLogprob, check_finite, token_logprob
from skainet.engine.options import SamplingOptions
from skainet.engine.prompt import Prompt
from skainet.engine.sampling.sampler import Sampler
from skainet.engine.sampling.vocabulary_scores import VocabularyScores
from skainet.text import ChatPrompt, Detokenizer, ReplyParser, StopMatcher, Tokenizer
from skainet.text.infill import infill_end_ids

MAX_UNREAD = 256
"""A stream that is this many tokens ahead of its reader is set aside."""


class OutputToken(NamedTuple):
    """One token of output with the text that it completes. The last may have text alone."""

    token: int | None
    text: str
    logprob: TokenLogprob | None
    time: float
    finish_reason: Literal["stop", "length"] | None


@dataclass(frozen=True)
class SharedResources:
    """What all generations of one model share."""

    tokenizer: Tokenizer
    context: int
    scores: VocabularyScores


def _end_ids(tokenizer: Tokenizer, chat: ChatPrompt | None) -> Collection[int]:
    """The tokens that end the output. A raw prompt may be one that fills in the middle."""
    return tokenizer.eos_ids if chat else tokenizer.eos_ids | infill_end_ids(tokenizer.vocabulary)


def _detokenizer(
    tokenizer: Tokenizer, prompt: Prompt, chat: ChatPrompt | None, stops: Sequence[str]
) -> Detokenizer:
    """A detokenizer that spells out the control tokens which `stops` or a chat's parser need."""
    in_stops = tokenizer.control.spelled_in(stops)
    return Detokenizer(
        tokenizer,
        after=prompt.ids if not chat or chat.continues else (),
        markers=in_stops | chat.markers if chat else in_stops,
    )


class Generation(Job):
    """Continues a raw prompt, or answers `chat`.

    `previous` is the choice before this one for the same prompt. They share one list of prompt
    logprobs, which is computed once.
    """

    def __init__(
        self,
        prompt: Prompt,
        options: SamplingOptions,
        shared: SharedResources,
        constraint: Constraint | None = None,
        chat: ChatPrompt | None = None,
        previous: "Generation | None" = None,
        *,
        special: bool = True,
    ) -> None:
        super().__init__(prompt, len(prompt) - 1 if options.prompt_logprobs is None else 0)
        self.options, self.chat, self.n_prompt = options, chat, len(prompt)
        self.sampler = Sampler(options, prompt.ids, shared.scores)
        self.temperature = self.sampler.temperature
        self.is_seeded = options.seed is not None
        self.history_length = min(chat.history_length if chat else len(prompt), len(prompt) - 1)
        self.starts_turn = chat.starts_turn if chat else True
        self.output: list[OutputToken] = []
        self.n_read = 0
        """How many entries of `output` the reader of a stream has taken."""
        self.prompt_logprobs: list[TokenLogprob | None] = (
            previous.prompt_logprobs if previous else [None]
        )
        self._previous = previous
        self.created = time.perf_counter()
        self._tokenizer = tokenizer = shared.tokenizer
        self._constraint = constraint
        self._eos_ids = () if options.ignore_eos and not constraint else _end_ids(tokenizer, chat)
        most = shared.context if options.max_tokens is None else options.max_tokens
        self._end = min(shared.context, len(prompt) + most)
        self._stops = StopMatcher(() if chat else options.stop)
        # In a chat, stop strings apply to the answer alone, and it takes a parser to find that.
        self._stop_parser = self.parser() if options.stop else None
        self._detokenizer = _detokenizer(tokenizer, prompt, chat, options.stop if special else ())

    def parser(self) -> ReplyParser | None:
        """Make a parser for the text of the output, or None if the prompt is raw."""
        if not self.chat:
            return None
        return self.chat.parser(
            stops=self.options.stop,
            has_call_grammar=self.chat.constrains_calls,
            has_answer_grammar=(self.options.json_schema, self.options.regex) != (None, None),
        )

    @property
    def stop_string(self) -> str | None:
        """The stop string that has ended the output, if any."""
        return self._stop_parser.stop_string if self._stop_parser else self._stops.matched

    @property
    def is_backlogged(self) -> bool:
        return self.is_streamed and len(self.output) - self.n_read >= MAX_UNREAD

    @property
    def longest_draft(self) -> int:
        """The most tokens to draft: the rows of any more would give tokens beyond the end."""
        return self._end - len(self.tokens) - 1

    def try_start(self) -> bool:
        """Wait for the previous choice's prompt logprobs, and go on from where they end."""
        last, previous = self.n_prompt - 1, self._previous
        if self.wanted_from < last:
            if previous and not previous.is_done and previous.wanted_from < last:
                return False
            self.wanted_from = len(self.prompt_logprobs) - 1
        return True

    def forced_tokens(self) -> Sequence[int]:
        return self._constraint.forced[: self.longest_draft] if self._constraint else ()

    def receive(self, results: Results, rows: range, draft: Sequence[int]) -> None:
        is_guessed = bool(draft) and not self.forced_tokens()
        for index, row in enumerate(rows):
            check_finite(results, row)
            self.wanted_from += 1
            if self.wanted_from < self.n_prompt:
                token, n_top = self.tokens[self.wanted_from], self.options.prompt_logprobs
                if len(self.prompt_logprobs) == self.wanted_from:  # else another choice has
                    self.prompt_logprobs.append(self._logprob(results, row, token, n_top))
                continue
            self._advance(results, row)
            if self.is_done or index >= len(draft) or draft[index] != self.tokens[-1]:
                break
            self.n_accepted += is_guessed
        if self.is_streamed:
            self.changed.notify()

    def _advance(self, results: Results, row: int) -> None:
        if len(self.tokens) == self._end:  # max_tokens is 0
            return self._finish(None, "", None, "length")
        token = self._choose(results, row)
        if token in self._eos_ids:
            return self._finish(None, "", None, "stop")
        self.tokens.append(token)
        self.sampler.count(token)
        is_complete = self._constraint is not None and self._constraint.advance(token)
        text = self._stops.push(self._detokenizer.push(token))
        logprob = self._logprob(results, row, token, self.options.logprobs)
        if self._stop_parser:
            self._stop_parser.push(text)
        if is_complete or self.stop_string:
            return self._finish(token, text, logprob, "stop")
        if len(self.tokens) == self._end:
            return self._finish(token, text, logprob, "length")
        return self.output.append(OutputToken(token, text, logprob, time.perf_counter(), None))

    def _choose(self, results: Results, row: int) -> int:
        constraint = self._constraint
        if constraint and constraint.forced:
            return constraint.forced[0]
        mask = constraint.mask() if constraint else None
        return self.sampler.choose(results, row, len(self.tokens) - self.n_prompt, mask)

    def _logprob(
        self, results: Results, row: int, token: int, n_top: int | None
    ) -> TokenLogprob | None:
        return None if n_top is None else token_logprob(results, row, token, n_top, self._tokenizer)

    def _finish(
        self,
        token: int | None,
        text: str,
        logprob: TokenLogprob | None,
        reason: Literal["stop", "length"],
    ) -> None:
        if not self.stop_string:
            text += self._stops.push(self._detokenizer.finish()) + self._stops.finish()
        self.output.append(OutputToken(token, text, logprob, time.perf_counter(), reason))
        self._constraint = self._stop_parser = None  # a large batch holds on to its finished jobs
        self.end()
