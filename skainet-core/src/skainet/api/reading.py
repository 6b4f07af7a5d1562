"""From the pieces that the stepper has written to chunks and a completion."""

from collections.abc import Sequence

from skainet.api.results import Chunk, Completion, FinishReason, Usage
from skainet.engine.generation import Generation, Piece
from skainet.text import Delta


class Reader:
    """Splits a generation's text into answer, reasoning and tool calls, in the caller's thread."""

    def __init__(self, job: Generation) -> None:
        self._job = job
        self._parser = job.chat.parser() if job.chat else None
        self.finish_reason: FinishReason | None = None

    def read(self, count: int) -> Chunk:
        """The next `count` pieces, which must have been written, as one chunk."""
        job = self._job
        pieces = job.pieces[job.n_read : job.n_read + count]
        reason = pieces[-1].finish_reason
        delta = self._parse("".join([piece.text for piece in pieces]), is_last=bool(reason))
        job.n_read += count
        has_called = reason == "stop" and self._parser and self._parser.tool_calls
        self.finish_reason = "tool_calls" if has_called else reason or self.finish_reason
        return Chunk(
            delta.content,
            delta.reasoning,
            delta.tool_calls,
            _tokens(pieces),
            None if job.settings.logprobs is None else [p.logprob for p in pieces if p.logprob],
            self.finish_reason,
        )

    def _parse(self, text: str, *, is_last: bool) -> Delta:
        if not self._parser:
            return Delta(text)
        delta = self._parser.push(text)
        return _joined(delta, self._parser.finish()) if is_last else delta

    def completion(self) -> Completion:
        """What has been read so far."""
        job, parser = self._job, self._parser
        pieces = job.pieces[: job.n_read]
        text = parser.content if parser else "".join([piece.text for piece in pieces])
        has_logprobs, has_prompt_logprobs = (
            option is not None for option in (job.settings.logprobs, job.settings.prompt_logprobs)
        )
        return Completion(
            text=text,
            tokens=_tokens(pieces),
            finish_reason=self.finish_reason,
            message=parser.message() if parser else {"role": "assistant", "content": text},
            reasoning=parser.reasoning if parser else "",
            tool_calls=list(parser.tool_calls) if parser else [],
            logprobs=[p.logprob for p in pieces if p.logprob] if has_logprobs else None,
            prompt_logprobs=list(job.prompt_logprobs) if has_prompt_logprobs else None,
            usage=_usage(job, pieces),
            _schema=job.settings.json_schema,
        )


def completion_of(job: Generation) -> Completion:
    """The whole result of a job that has finished."""
    reader = Reader(job)
    reader.read(len(job.pieces))
    return reader.completion()


def _tokens(pieces: Sequence[Piece]) -> list[int]:
    return [piece.token for piece in pieces if piece.token is not None]


def _joined(first: Delta, second: Delta) -> Delta:
    return Delta(
        first.content + second.content,
        first.reasoning + second.reasoning,
        first.tool_calls + second.tool_calls,
    )


def _usage(job: Generation, pieces: Sequence[Piece]) -> Usage:
    times = [piece.time for piece in pieces if piece.token is not None]
    return Usage(
        prompt_tokens=job.n_prompt,
        cached_tokens=job.cached_tokens or 0,
        completion_tokens=len(times),
        prompt_seconds=pieces[0].time - job.created if pieces else 0.0,
        completion_seconds=times[-1] - times[0] if times else 0.0,
    )
