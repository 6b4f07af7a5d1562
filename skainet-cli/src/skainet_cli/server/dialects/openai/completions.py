"""/v1/completions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

import skainet
from skainet_cli.server import generation
from skainet_cli.server.bodies import Text, texts_of
from skainet_cli.server.dialects.logprobs import Offsets, completion_logprobs
from skainet_cli.server.dialects.openai.choices import ChoicesBody, ChoicesWriter
from skainet_cli.server.errors import unsupported
from skainet_cli.server.request import MAX_CHOICES, GenerationRequest
from skainet_cli.server.service import Served
from skainet_cli.server.wire import Json

_DEFAULTS = {"max_tokens": 16}  # OpenAI's, for this endpoint alone

router = APIRouter()


@router.post("/v1/completions")
async def create_completion(request: Request, service: Served) -> Response:
    body = await CompletionBody.read(request)
    return await generation.answer(service, body.request(), partial(CompletionWriter, body))


class CompletionBody(ChoicesBody):
    prompt: str | list[Any]
    suffix: str = ""
    special: bool = True
    echo: bool = False
    logprobs: int | None = None
    best_of: int | None = None

    neutral_values = {**ChoicesBody.neutral_values, "tools": None}

    def prompts(self) -> list[Text]:
        return texts_of(self.prompt, "prompt", MAX_CHOICES // self.n)

    def request(self) -> GenerationRequest:
        if self.best_of not in (None, 1, self.n):
            raise unsupported("best_of", "ask for n answers with logprobs, and choose")
        options = self.options() | {"logprobs": self.logprobs, "special": self.special}
        if self.suffix:
            options["suffix"] = self.suffix
        if self.echo and self.logprobs is not None:
            if self.suffix:
                raise unsupported("suffix", "a prompt cannot be scored with it")
            options["prompt_logprobs"] = self.logprobs
            if options.get("max_tokens") == 1:
                # Harnesses drop the last entry as the generated one. Were an end of turn left out,
                # they would drop the prompt's last token instead, and score too high.
                options["ignore_eos"] = True
        return GenerationRequest(
            self.model,
            options,
            self.stream,
            prompts=self.prompts(),
            n=self.n,
            echo=self.echo,
            defaults=_DEFAULTS,
        )


class _Prompt:
    """A prompt's text and, if it is scored, its tokens and their offsets in that text."""

    def __init__(self, tokenizer: skainet.Tokenizer, given: Text, body: CompletionBody) -> None:
        self.text = given if isinstance(given, str) else tokenizer.decode(given)
        if body.echo and body.logprobs is not None:
            self.ids = (
                tokenizer.encode(given, special=body.special) if isinstance(given, str) else given
            )
            spelled = b"".join(map(tokenizer.token_bytes, self.ids)).decode(errors="replace")
            has_added_space = spelled == " " + self.text  # as SentencePiece does
            self.offsets = Offsets(tokenizer, -has_added_space).of(self.ids, self.text)


class CompletionWriter(ChoicesWriter):
    id_prefix, whole_object, part_object = "cmpl-", "text_completion", "text_completion"

    def __init__(self, body: CompletionBody, name: str) -> None:
        super().__init__(body, name)
        self._body = body

    def prepare(self, model: skainet.Model, streams: Sequence[skainet.Stream]) -> None:
        super().prepare(model, streams)
        body, tokenizer = self._body, model.tokenizer
        distinct = [_Prompt(tokenizer, given, body) for given in body.prompts()]
        prompts = [prompt for prompt in distinct for _ in range(body.n)]
        self._offsets = [Offsets(tokenizer, len(prompt.text)) for prompt in prompts]
        self._owed_echoes = dict(enumerate(prompts)) if body.echo else {}

    def whole_choice(self, index: int, completion: skainet.Completion) -> Json:
        written = self._written(index, completion)
        prompt = self._owed_echoes.pop(index, None)
        return self._after(prompt, written, completion) if prompt else written

    def part_of_choice(self, index: int, chunk: skainet.Chunk) -> Json | None:
        if prompt := self._owed_echoes.pop(index, None):
            return self._after(prompt, self._written(index, chunk), self.streams[index].completion)
        is_shown = chunk.text or chunk.logprobs or chunk.finish_reason
        return self._written(index, chunk) if is_shown else None

    def _written(self, index: int, output: skainet.Chunk | skainet.Completion) -> Json:
        logprobs = None
        if output.logprobs is not None:
            offsets = self._offsets[index].of(output.tokens)
            logprobs = completion_logprobs(
                self.model.tokenizer, output.tokens, output.logprobs, offsets
            )
        return {"text": output.text, "logprobs": logprobs, "finish_reason": output.finish_reason}

    def _after(self, prompt: _Prompt, written: Json, completion: skainet.Completion) -> Json:
        logprobs = None
        if completion.prompt_logprobs is not None:
            before = completion_logprobs(
                self.model.tokenizer, prompt.ids, completion.prompt_logprobs, prompt.offsets
            )
            logprobs = {name: column + written["logprobs"][name] for name, column in before.items()}
        return written | {"text": prompt.text + written["text"], "logprobs": logprobs}
