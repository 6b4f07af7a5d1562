"""What a job asks of the model for each line, and the record that it makes of the answer."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import skainet
from skainet_cli.entries.lines import Json, Line
from skainet_cli.jobs import pictures
from skainet_cli.jobs.fields import Request, flattened, known_name, passed_through, request_of
from skainet_cli.messages import system_messages
from skainet_cli.options import ModelSpec

if TYPE_CHECKING:
    import asyncio

_SHAPING_OPTIONS = ("quantize", "kv_type", "chat_template")


@dataclass(frozen=True)
class Job:
    """All that decides a record, beside its line. It travels to the workers of a cluster."""

    spec: ModelSpec
    fingerprint: str
    sampling: Mapping[str, Any]
    as_chat: bool
    """Whether a prompt is a user's message rather than a text to continue."""
    system: str | None
    folder: Path
    """Where the paths of pictures start."""

    def load(self) -> skainet.Model:
        """Load the model. What would fail on every line fails here instead."""
        model = self.spec.load()
        if model.fingerprint != self.fingerprint:
            raise skainet.ModelChangedError(f"{model.path} is not the model that the job began on.")
        model.generate_batch([], **self.sampling)
        if self.as_chat:
            model.apply_chat_template(self._conversation("Hello"))
        return model

    def keys(self, line: Line) -> list[str]:
        """The digests by which a later run knows a line's record. It is written with the first.

        The second is that of version 0.1.0, which knew a model by its path.
        """
        models = [self._identity, [self.spec.source, self.spec.options.get("quantize")]]
        facts = [self.sampling, self.as_chat, self.system, line.is_json, line.text]
        texts = (json.dumps([model, *facts], sort_keys=True) for model in models)
        return [hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts]

    def should_redo(self, line: Line, record: Json) -> bool:
        """Whether a record is an error, ignored a field, or had another picture or less context.

        Another projector counts as another picture. An answer is kept if its line would now be
        refused.
        """
        if "error" in record or pictures.have_changed(record.get("images", {}), self.folder):
            return True
        if self._projector and record.get("projector", self._projector) != self._projector:
            return True
        ignored = set(map(known_name, record.get("extra", ()))) - {None}
        is_cut = record.get("finish_reason") == "length"
        if not (request := _usable_request(line) if ignored or is_cut else None):
            return False
        if ignored - {"images"} or (ignored and self._has_vision):
            return True
        n_prompt, n_answer = int(record["prompt_tokens"]), int(record["completion_tokens"])
        max_tokens = self._options(request, line).get("max_tokens")
        return is_cut and n_answer != max_tokens and n_prompt + n_answer < self._context

    def continues(self, line: Line) -> bool:
        """Whether a line's prompt is continued as it is, with no chat template."""
        request = _usable_request(line)
        return request is not None and self._is_raw(request)

    async def record(self, model: skainet.Model, line: Line, turns: asyncio.Semaphore) -> str:
        """Answer a line, as a line of JSON that depends on neither timing nor the other lines.

        A line that reads pictures from files waits for one of the `turns`.
        """
        record: Json = {"index": line.position, "key": self.keys(line)[0]}
        if self._projector:
            record["projector"] = self._projector
        try:
            fields = flattened(line.fields())
            record |= passed_through(fields)
            record |= await self._answer(model, request_of(fields), line, turns)
        except (skainet.ArgumentError, skainet.TemplateError) as error:
            record |= {"line": line.number, "error": str(error)}
        return json.dumps(record)

    @cached_property
    def _identity(self) -> list[object]:
        """The model by its content, with the options of `load` that change what it answers."""
        options = self.spec.options
        shaping = {name: options[name] for name in _SHAPING_OPTIONS if name in options}
        with suppress(OSError):  # a template that is given as text names no file
            template = Path(shaping.get("chat_template", "")).expanduser().read_bytes()
            shaping["chat_template"] = hashlib.sha256(template).hexdigest()
        return [self.fingerprint, shaping]

    @cached_property
    def _projector(self) -> str | None:
        """A named projector's digest or hub name. Keys leave it out, so a later run may add one."""
        name = self.spec.options.get("projector")
        return name and (pictures.digest_of(Path(name).expanduser()) or str(name))

    @cached_property
    def _context(self) -> int:
        return skainet.plan(self.spec.source, **self.spec.options).context

    @cached_property
    def _has_vision(self) -> bool:
        return "projector" in self.spec.options or skainet.inspect(self.spec.source).has_vision

    def _is_raw(self, request: Request) -> bool:
        return not (request.prompt is None or self.as_chat or request.system or request.images)

    def _options(self, request: Request, line: Line) -> Json:
        seed = (self.sampling.get("seed", 0) + line.position) % 2**64
        return {**self.sampling, "seed": seed, **request.options}

    async def _answer(
        self, model: skainet.Model, request: Request, line: Line, turns: asyncio.Semaphore
    ) -> Json:
        options = self._options(request, line)
        if request.prompt and self._is_raw(request):
            return _outcome(await model.agenerate(request.prompt, **options))
        messages = self._conversation(request.prompt or request.messages, request.system)
        messages = pictures.with_images(messages, request.images)
        if not (files := pictures.anchor_paths(messages, self.folder)):
            return _outcome(await model.achat(messages, **options))
        async with turns:
            digests = {name: pictures.digest_of(path) for name, path in files.items()}
            return {"images": digests} | _outcome(await model.achat(messages, **options))

    def _conversation(self, messages: Any, system: str | None = None) -> Any:
        """Put the line's system message first, or else the job's, if the messages have none."""
        match messages:
            case str(text):
                return [*system_messages(system or self.system), {"role": "user", "content": text}]
            case [{"role": role}, *_] if system or role not in ("system", "developer"):
                return [*system_messages(system or self.system), *messages]
        return messages


def pinned(spec: ModelSpec) -> ModelSpec:
    """Make the model's path absolute, so that it means the same from any working directory."""
    path = Path(spec.source).expanduser().absolute()
    return (
        ModelSpec(str(path.parent.resolve() / path.name), spec.options) if path.exists() else spec
    )


def _usable_request(line: Line) -> Request | None:
    with suppress(skainet.ArgumentError):
        return request_of(flattened(line.fields()))
    return None


def _outcome(done: skainet.Completion) -> Json:
    optional = {
        "reasoning": done.reasoning,
        "tool_calls": [call.to_openai() for call in done.tool_calls],
        "logprobs": [_scored(entry) for entry in done.logprobs or ()],
        "prompt_logprobs": [entry and _scored(entry) for entry in done.prompt_logprobs or ()],
    }
    return {
        "text": done.text,
        **{name: value for name, value in optional.items() if value},
        "finish_reason": done.finish_reason,
        "prompt_tokens": done.usage.prompt_tokens,
        "completion_tokens": done.usage.completion_tokens,
    }


def _scored(entry: skainet.TokenLogprob) -> Json:
    top = {"top": [_scored(other) for other in entry.top]} if entry.top else {}
    return {"token": entry.token, "text": entry.text, "logprob": entry.logprob, **top}
