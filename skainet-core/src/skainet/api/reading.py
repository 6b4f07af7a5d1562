"""From the pieces that the stepper has written to chunks and a completion."""

from collections.abc import Sequence

from skainet.api.results import Chunk, Completion, FinishReason, Usage
from skainet.engine.generation import Generation, Piece
from skainet.text import Delta
from skainet.text.schemas import check_answer, check_value


class Reader:
    """Splits a generation's text into answer, reasoning and tool calls, in the caller's thread."""

    def __init__(self, job: Generation) -> None:
        self._job = job
        self._parser = job.parser()
        self.finish_reason: FinishReason | None = None

    def read(self, count: int) -> Chunk:
        """The next `count` pieces, which must have been written, as one chunk."""
        job = self._job
        pieces = job.pieces[job.n_read : job.n_read + count]
        reason = pieces[-1].finish_reason
        delta = self._parse("".join([piece.text for piece in pieces]), reason)
        job.n_read += count
        self._check_calls(delta)
        if reason:
            self.finish_reason = self._finish(reason)
        return Chunk(
            delta.content,
            delta.reasoning,
            delta.tool_calls,
            _tokens(pieces),
            None if job.options.logprobs is None else [p.logprob for p in pieces if p.logprob],
            self.finish_reason,
            delta.call_pieces,
        )

    def _parse(self, text: str, reason: FinishReason | None) -> Delta:
        if not self._parser:
            return Delta(text)
        if reason:
            return self._parser.finish(text, is_cut_off=reason == "length")
        return self._parser.push(text)

    def _check_calls(self, delta: Delta) -> None:
        strict = self._job.chat.strict_schemas if self._job.chat else {}
        for call in delta.tool_calls:
            if call.name in strict:
                check_value(call.arguments, strict[call.name], f"The call of {call.name}")

    def _finish(self, reason: FinishReason) -> FinishReason:
        """Why the reply ended. Raises `ConstraintError` if a whole answer breaks its schema."""
        if reason == "length" and not self._stop_string:
            return reason
        if self._parser and self._parser.tool_calls:
            return "tool_calls"
        if (schema := self._job.options.json_schema) is not None:
            check_answer(self._text, schema)
        return "stop"

    @property
    def _text(self) -> str:
        job, parser = self._job, self._parser
        return parser.content if parser else "".join([p.text for p in job.pieces[: job.n_read]])

    @property
    def _stop_string(self) -> str | None:
        return self._parser.stop_string if self._parser else self._job.stop_string

    def completion(self) -> Completion:
        """What has been read so far."""
        job, parser = self._job, self._parser
        pieces = job.pieces[: job.n_read]
        text = self._text
        has_logprobs, has_prompt_logprobs = (
            option is not None for option in (job.options.logprobs, job.options.prompt_logprobs)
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
            stop_string=self._stop_string if self.finish_reason else None,
            _schema=job.options.json_schema,
        )


def completion_of(job: Generation) -> Completion:
    """The whole result of a job that has finished."""
    reader = Reader(job)
    reader.read(len(job.pieces))
    return reader.completion()


def _tokens(pieces: Sequence[Piece]) -> list[int]:
    return [piece.token for piece in pieces if piece.token is not None]


def _usage(job: Generation, pieces: Sequence[Piece]) -> Usage:
    times = [piece.time for piece in pieces if piece.token is not None]
    return Usage(
        prompt_tokens=job.n_prompt,
        cached_tokens=job.cached_tokens or 0,
        completion_tokens=len(times),
        prompt_seconds=pieces[0].time - job.created if pieces else 0.0,
        completion_seconds=times[-1] - times[0] if times else 0.0,
    )
