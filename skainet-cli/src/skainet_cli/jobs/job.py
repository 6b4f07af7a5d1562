"""What a job asks of the model for each line, and the record that it makes of the answer."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import skainet
from skainet_cli.answers import opening
from skainet_cli.inputs import with_whole_numbers
from skainet_cli.jobs.prompts import Line
from skainet_cli.options import ModelSpec

Json = dict[str, Any]


@dataclass(frozen=True)
class Job:
    """All that decides a record, beside its line. It travels to the workers of a cluster."""

    spec: ModelSpec
    sampling: Mapping[str, Any]
    as_chat: bool
    """Whether a prompt is a user's message rather than a text to continue."""
    system: str | None

    def load(self) -> skainet.Model:
        """The model. What would fail on every line fails here instead."""
        model = self.spec.load()
        model.generate_batch([], **self.sampling)
        if self.as_chat:
            model.apply_chat_template(self._conversation("Hello"))
        return model

    def stamp(self, line: Line) -> Json:
        """The first fields of a line's record, by which a later run recognises it."""
        model = [self.spec.source, self.spec.options.get("quantize")]
        facts = [model, self.sampling, self.as_chat, self.system, line.is_json, line.text]
        digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
        return {"index": line.position, "key": digest.hexdigest()[:16]}

    async def record(self, model: skainet.Model, line: Line) -> str:
        """A line of JSON that depends on neither timing nor the other lines."""
        record = self.stamp(line)
        try:
            fields = line.fields()
            record |= _passed_through(fields)
            record |= _outcome(await self._answer(model, fields, line.position))
        except (skainet.ArgumentError, skainet.TemplateError) as error:
            record |= {"line": line.number, "error": str(error)}
        return json.dumps(record)

    async def _answer(
        self, model: skainet.Model, fields: Json, position: int
    ) -> skainet.Completion:
        given = {name: value for name, value in fields.items() if value is not None}
        options: Json = {**self.sampling, "seed": (self.sampling.get("seed", 0) + position) % 2**64}
        options |= with_whole_numbers({n: given[n] for n in given.keys() & _option_names()})
        if ("prompt" in given) == ("messages" in given):
            raise skainet.ArgumentError('The line must have either "prompt" or "messages".')
        if "messages" in given:
            return await model.achat(self._conversation(given["messages"]), **options)
        prompt = given["prompt"]
        if not (prompt and isinstance(prompt, str)):
            raise skainet.ArgumentError("The prompt must be a string, and not empty.")
        if self.as_chat:
            return await model.achat(self._conversation(prompt), **options)
        return await model.agenerate(prompt, **options)

    def _conversation(self, messages: Any) -> Any:
        match messages:
            case str(text):
                return [*opening(self.system), {"role": "user", "content": text}]
            case [{"role": role}, *_] if role not in ("system", "developer"):
                return [*opening(self.system), *messages]
        return messages


def pinned(spec: ModelSpec) -> ModelSpec:
    """With a path that means the same file from any working directory."""
    path = Path(spec.source).expanduser().absolute()
    return (
        ModelSpec(str(path.parent.resolve() / path.name), spec.options) if path.exists() else spec
    )


def _option_names() -> frozenset[str]:
    return skainet.ChatOptions.__optional_keys__


def _passed_through(fields: Json) -> Json:
    known = _option_names() | {"id", "prompt", "messages"}
    extra = {name: value for name, value in fields.items() if name not in known}
    return ({"id": fields["id"]} if "id" in fields else {}) | ({"extra": extra} if extra else {})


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
