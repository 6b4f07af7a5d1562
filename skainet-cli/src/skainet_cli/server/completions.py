"""/v1/completions."""

import asyncio
from functools import cached_property

from starlette.responses import Response

import skainet
from skainet_cli.server import generation
from skainet_cli.server.logprobs import Offsets, completion_logprobs
from skainet_cli.server.schemas import MOST_CHOICES, CompletionRequest, Text, texts_of
from skainet_cli.server.service import Service
from skainet_cli.server.wire import ApiError, Json

_KIND = generation.Kind("cmpl", "text_completion", "text_completion")
_DEFAULTS = {"max_tokens": 16}  # OpenAI's, for this endpoint alone


async def answer(service: Service, request: CompletionRequest) -> Response:
    if request.best_of not in (None, 1, request.n):
        message = "best_of is not supported; ask for n answers with logprobs, and choose."
        raise ApiError(400, message, code="unsupported_parameter", param="best_of")
    options = {**_DEFAULTS, **service.defaults, **request.options(), "logprobs": request.logprobs}
    if request.echo:
        options["prompt_logprobs"] = request.logprobs
        if request.logprobs is not None and options["max_tokens"] == 1:
            # Harnesses drop the last entry as the generated one. Were an end of turn left out,
            # they would drop the prompt's last token instead, and score too high.
            options["ignore_eos"] = True
    prompts = await asyncio.to_thread(_prompts, service.model.tokenizer, request)
    choices = [
        _Choice(service.model, prompt, each, echo=request.echo)
        for prompt in prompts
        for each in generation.options_of_choices(options, request.n)
    ]
    return await generation.answer(service, request, _KIND, choices)


class _Prompt:
    """Text goes to the model as it is, which refuses a huge one without tokenizing it all."""

    def __init__(self, tokenizer: skainet.Tokenizer, given: Text) -> None:
        self._tokenizer = tokenizer
        self.given = tokenizer.encode("") if given == "" else given  # a start token, if any
        self.text = given if isinstance(given, str) else tokenizer.decode(given)

    @cached_property
    def ids(self) -> list[int]:
        return self._tokenizer.encode(self.given) if isinstance(self.given, str) else self.given

    @cached_property
    def offsets(self) -> list[int]:
        """Of its tokens in its text."""
        spelled = b"".join(map(self._tokenizer.token_bytes, self.ids)).decode(errors="replace")
        has_added_space = spelled == " " + self.text  # as SentencePiece does
        return Offsets(self._tokenizer, -has_added_space).of(self.ids)


def _prompts(tokenizer: skainet.Tokenizer, request: CompletionRequest) -> list[_Prompt]:
    texts = texts_of(request.prompt, "prompt", MOST_CHOICES // request.n)
    return [_Prompt(tokenizer, given) for given in texts]


class _Choice:
    def __init__(self, model: skainet.Model, prompt: _Prompt, options: Json, *, echo: bool) -> None:
        self._model, self._prompt, self._options = model, prompt, options
        self._owes_echo = echo
        self._offsets = Offsets(model.tokenizer, len(prompt.text))

    async def complete(self) -> skainet.Completion:
        return await self._model.agenerate(self._prompt.given, **self._options)

    def stream(self) -> skainet.Stream:
        return self._model.stream(self._prompt.given, **self._options)

    def whole(self, completion: skainet.Completion) -> Json:
        written = self._written(completion)
        return self._after_prompt(written, completion) if self._owes_echo else written

    def part(self, chunk: skainet.Chunk, stream: skainet.Stream) -> Json | None:
        if self._owes_echo:
            self._owes_echo = False
            return self._after_prompt(self._written(chunk), stream.completion)
        return self._written(chunk) if chunk.text or chunk.logprobs or chunk.finish_reason else None

    def _written(self, output: skainet.Chunk | skainet.Completion) -> Json:
        logprobs = None
        if output.logprobs is not None:
            logprobs = completion_logprobs(
                self._model.tokenizer,
                output.tokens,
                output.logprobs,
                self._offsets.of(output.tokens),
            )
        return {"text": output.text, "logprobs": logprobs, "finish_reason": output.finish_reason}

    def _after_prompt(self, written: Json, completion: skainet.Completion) -> Json:
        prompt, logprobs = self._prompt, None
        if completion.prompt_logprobs is not None:
            before = completion_logprobs(
                self._model.tokenizer, prompt.ids, completion.prompt_logprobs, prompt.offsets
            )
            logprobs = {name: column + written["logprobs"][name] for name, column in before.items()}
        return written | {"text": prompt.text + written["text"], "logprobs": logprobs}
