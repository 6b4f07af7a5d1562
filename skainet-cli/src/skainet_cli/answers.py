"""Showing a generation as it runs, for `run` and `chat`."""

from __future__ import annotations

import skainet
from skainet_cli.terminal import counted, note, say


def show(stream: skainet.Stream) -> None:
    """Write the answer to stdout and any reasoning to stderr. Any way out cancels the stream."""
    with stream:
        is_reasoning = False
        for chunk in stream:
            if chunk.reasoning:
                note(chunk.reasoning, end="")
                is_reasoning = True
            if chunk.text:
                if is_reasoning:
                    note("\n")
                    is_reasoning = False
                say(chunk.text, end="")
    say()


def note_timings(model: skainet.Model, completion: skainet.Completion) -> None:
    """Write a generation's counts and speed to stderr."""
    usage = completion.usage
    cached = f" ({usage.cached_tokens} cached)" if usage.cached_tokens else ""
    speed = f" at {usage.tokens_per_second:.1f} a second" if usage.tokens_per_second else ""
    note(
        f"[{model.backend}, {counted(model.threads, 'thread')}: "
        f"{counted(usage.prompt_tokens, 'prompt token')}{cached} "
        f"in {usage.prompt_seconds:.2f} s, {usage.completion_tokens} generated{speed}]"
    )
    if completion.finish_reason == "length" and usage.total_tokens >= model.context_length:
        note(f"The answer was cut off at the end of the context, {model.context_length} tokens.")
