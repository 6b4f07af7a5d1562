"""A message and its events."""

import json
from collections.abc import Sequence

import skainet
from skainet_cli.server.dialects.blocks import Block, BlockWriter
from skainet_cli.server.errors import ApiError
from skainet_cli.server.wire import Json, named_event, new_id

_STOP_REASONS = {"length": "max_tokens", "tool_calls": "tool_use"}
_DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}


class MessagesWriter(BlockWriter):
    def whole(self, completions: Sequence[skainet.Completion]) -> Json:
        self.read_whole(completions[0])
        return self._message(completions[0])

    def begin(self) -> str:
        return named_event("message_start", message=self._message(self.streams[0].completion))

    def keep_alive(self) -> str:
        return named_event("ping")

    def opened(self, block: Block) -> str:
        return named_event("content_block_start", index=block.index, content_block=_content(block))

    def continued(self, block: Block, text: str, logprobs: list[skainet.TokenLogprob]) -> str:
        kind, key = _DELTAS[block.kind]
        delta = {"type": kind, key: text}
        return named_event("content_block_delta", index=block.index, delta=delta)

    def closed(self, block: Block) -> str:
        return named_event("content_block_stop", index=block.index)

    def end(self, completions: Sequence[skainet.Completion]) -> str:
        (completion,) = completions
        delta = named_event("message_delta", delta=_stop(completion), usage=_usage(completion))
        return delta + named_event("message_stop")

    def failure(self, error: ApiError) -> str:
        return named_event("error", error=error.for_anthropic())

    def _message(self, completion: skainet.Completion) -> Json:
        return _stop(completion) | {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": self.name,
            "content": list(map(_content, self.blocks)),
            "usage": _usage(completion),
        }


def _content(block: Block) -> Json:
    if block.kind == "call":
        arguments = json.loads(block.text or "{}")
        return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": arguments}
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": block.text, "signature": ""}
    return {"type": "text", "text": block.text}


def _stop(completion: skainet.Completion) -> Json:
    reason = completion.finish_reason
    if reason == "stop" and completion.stop_string:
        return {"stop_reason": "stop_sequence", "stop_sequence": completion.stop_string}
    return {"stop_reason": reason and _STOP_REASONS.get(reason, "end_turn"), "stop_sequence": None}


def _usage(completion: skainet.Completion) -> Json:
    """Anthropic's usage, whose input tokens leave out those that were cached."""
    usage = completion.usage
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
    }
