"""A response and its events."""

import itertools
import time
from collections.abc import Sequence
from typing import Any

import skainet
from skainet_cli.server.dialects.blocks import Block, BlockWriter
from skainet_cli.server.dialects.logprobs import token_logprobs
from skainet_cli.server.dialects.responses.body import ResponsesBody
from skainet_cli.server.dialects.responses.items import item_id
from skainet_cli.server.errors import ApiError
from skainet_cli.server.store import ResponseStore
from skainet_cli.server.wire import Json, named_event, new_id

_ID_PREFIXES = {"reasoning": "rs", "text": "msg", "call": "fc"}
_EVENTS = {"reasoning": "reasoning_text", "text": "output_text", "call": "function_call_arguments"}


class ResponsesWriter(BlockWriter):
    def __init__(
        self, body: ResponsesBody, items: list[Any], store: ResponseStore, name: str
    ) -> None:
        super().__init__(name, parallel_calls=body.parallel_tool_calls)
        self._input, self._store = items, store if body.store else None
        self._numbers = itertools.count()
        self._has_begun = False
        self._response: Json = body.settings() | {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": name,
            "status": "in_progress",
            "output": [],
            **dict.fromkeys(("error", "incomplete_details", "usage")),
        }

    def whole(self, completions: Sequence[skainet.Completion]) -> Json:
        self.read_whole(completions[0])
        return self._finish(completions[0])

    def begin(self) -> str:
        if self._has_begun:
            return ""
        self._has_begun = True
        return self._event("created", response=self._response) + self.keep_alive()

    def keep_alive(self) -> str:
        """An `in_progress` event, since a client's idle timer may not see a comment."""
        return self.begin() or self._event("in_progress", response=self._response)

    def opened(self, block: Block) -> str:
        item = self._item(block) | {"status": "in_progress"}
        if block.kind == "call":
            return self._event("output_item.added", output_index=block.index, item=item)
        part, item["content"] = item["content"][0], []
        added = self._event("output_item.added", output_index=block.index, item=item)
        return added + self._event("content_part.added", **self._place(block), part=part)

    def continued(self, block: Block, text: str, logprobs: list[skainet.TokenLogprob]) -> str:
        fields = self._place(block) | _logprobs(block, logprobs)
        return self._event(f"{_EVENTS[block.kind]}.delta", **fields, delta=text)

    def closed(self, block: Block) -> str:
        item, place, done = self._item(block), self._place(block), f"{_EVENTS[block.kind]}.done"
        if block.kind == "call":
            events = self._event(done, **place, name=block.name, arguments=block.text)
        else:
            events = self._event(done, **place, text=block.text, **_logprobs(block, block.logprobs))
            events += self._event("content_part.done", **place, part=item["content"][0])
        return events + self._event("output_item.done", output_index=block.index, item=item)

    def end(self, completions: Sequence[skainet.Completion]) -> str:
        response = self._finish(completions[0])
        return self._event(response["status"], response=response)

    def failure(self, error: ApiError) -> str:
        """Both `response.failed` and `error`, since clients differ in which they act on."""
        cause = error.for_openai()
        code = "invalid_prompt" if error.status < 500 else "server_error"
        failed = {"status": "failed", "error": {"code": code, "message": cause["message"]}}
        events = self._event("failed", response=self._response | failed)
        fields = {key: cause[key] for key in ("code", "message", "param")}
        number = next(self._numbers)
        return events + named_event("error", **fields, error=cause, sequence_number=number)

    def _event(self, kind: str, /, **fields: Any) -> str:
        return named_event(f"response.{kind}", **fields, sequence_number=next(self._numbers))

    def _id(self, block: Block) -> str:
        return item_id(_ID_PREFIXES[block.kind], self._response["id"], block.index)

    def _place(self, block: Block) -> Json:
        place: Json = {"item_id": self._id(block), "output_index": block.index}
        return place if block.kind == "call" else place | {"content_index": 0}

    def _item(self, block: Block) -> Json:
        item = {"id": self._id(block), "status": "completed" if block.is_whole else "incomplete"}
        if block.kind == "call":
            call = {"call_id": block.call_id, "name": block.name, "arguments": block.text}
            return item | {"type": "function_call"} | call
        part = {"type": _EVENTS[block.kind], "text": block.text}
        if block.kind == "reasoning":
            return item | {"type": "reasoning", "summary": [], "content": [part]}
        content: list[Json] = [part | {"annotations": []} | _logprobs(block, block.logprobs)]
        return item | {"type": "message", "role": "assistant", "content": content}

    def _finish(self, completion: skainet.Completion) -> Json:
        """The finished response, which is also stored."""
        is_cut = completion.finish_reason == "length"
        response: Json = self._response | {
            "status": "incomplete" if is_cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
            "output": list(map(self._item, self.blocks)),
            "usage": self._usage(completion),
        }
        if self._store:
            self._store.put(response["id"], {"response": response, "input": self._input})
        return response

    def _usage(self, completion: skainet.Completion) -> Json:
        usage = completion.usage
        n_reasoning = len(self.model.tokenizer.encode(completion.reasoning, add_bos=False))
        return {
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": usage.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": min(n_reasoning, len(completion.tokens))},
            "total_tokens": usage.total_tokens,
        }


def _logprobs(block: Block, entries: list[skainet.TokenLogprob]) -> Json:
    return {"logprobs": token_logprobs(entries)} if block.kind == "text" else {}
