"""Turns a generation's output tokens into chunks and a completion, in the caller's thread."""

from collections.abc import Sequence

from skainet.api.results import Chunk, Completion, FinishReason, Usage
from skainet.engine.generation import Generation, OutputToken
from skainet.engine.logprobs import TokenLogprob
from skainet.text import Delta
from skainet.text.constraints.schemas import check_answer, check_value


class Reader:
    """Splits a generation's text into answer, reasoning and tool calls."""

    def __init__(self, job: Generation) -> None:
        self._job = job
        self._parser = job.parser()
        self.finish_reason: FinishReason | None = None

    def read(self, count: int) -> Chunk:
        """The next `count` output tokens, which must have been written, as one chunk."""
        job = self._job
        output = job.output[job.n_read : job.n_read + count]
        reason = output[-1].finish_reason
        delta = self._parse(_text(output), reason)
        job.n_read += count
        self._check_calls(delta)
        if reason:
            self.finish_reason = self._finish(reason)
        return Chunk(
            delta.content,
            delta.reasoning,
            delta.tool_calls,
            _tokens(output),
            None if job.options.logprobs is None else _logprobs(output),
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
            check_answer(self._answer, schema)
        return "stop"

    @property
    def _answer(self) -> str:
        job, parser = self._job, self._parser
        return parser.content if parser else _text(job.output[: job.n_read])

    @property
    def _stop_string(self) -> str | None:
        return self._parser.stop_string if self._parser else self._job.stop_string

    def completion(self) -> Completion:
        """What has been read so far."""
        job, parser = self._job, self._parser
        output = job.output[: job.n_read]
        text = self._answer
        has_logprobs, has_prompt_logprobs = (
            option is not None for option in (job.options.logprobs, job.options.prompt_logprobs)
        )
        return Completion(
            text=text,
            tokens=_tokens(output),
            finish_reason=self.finish_reason,
            message=parser.message() if parser else {"role": "assistant", "content": text},
            reasoning=parser.reasoning if parser else "",
            tool_calls=list(parser.tool_calls) if parser else [],
            logprobs=_logprobs(output) if has_logprobs else None,
            prompt_logprobs=list(job.prompt_logprobs) if has_prompt_logprobs else None,
            usage=_usage(job, output),
            stop_string=self._stop_string if self.finish_reason else None,
            _schema=job.options.json_schema,
        )


def completion_of(job: Generation) -> Completion:
    """The whole result of a job that has finished."""
    reader = Reader(job)
    reader.read(len(job.output))
    return reader.completion()


def _text(output: Sequence[OutputToken]) -> str:
    return "".join([each.text for each in output])


def _logprobs(output: Sequence[OutputToken]) -> list[TokenLogprob]:
    return [each.logprob for each in output if each.logprob]


def _tokens(output: Sequence[OutputToken]) -> list[int]:
    return [each.token for each in output if each.token is not None]


def _usage(job: Generation, output: Sequence[OutputToken]) -> Usage:
    times = [each.time for each in output if each.token is not None]
    return Usage(
        prompt_tokens=job.n_prompt,
        cached_tokens=job.cached_tokens or 0,
        completion_tokens=len(times),
        prompt_seconds=output[0].time - job.created if output else 0.0,
        completion_seconds=times[-1] - times[0] if times else 0.0,
        draft_tokens=job.n_drafted,
        accepted_draft_tokens=job.n_accepted,
    )
