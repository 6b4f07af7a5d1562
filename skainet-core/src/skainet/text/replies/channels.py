"""Harmony, the format of gpt-oss: a reply is a row of messages, each on a channel.

After the prompt's "<|start|>assistant", a message is a header, "<|message|>" and a body. Reasoning
is on the channel "analysis". The answer is on "final", and calls and remarks are on "commentary".
"""

from dataclasses import replace

from skainet.text.calls.harmony import Harmony
from skainet.text.chat.messages import Json
from skainet.text.constraints.grammar import Lark
from skainet.text.replies.parser import ReplyParser
from skainet.text.replies.reasoning import Reasoning
from skainet.text.replies.scanner import SPACES, Reading

START, CHANNEL, MESSAGE, END = "<|start|>", "<|channel|>", "<|message|>", "<|end|>"
_CONSTRAIN, _TO = "<|constrain|>", "to="
_ENDS_OF_BODY = (END, START, CHANNEL, "<|return|>", "<|call|>")


class Channels(Reasoning):
    """`is_closed` says that the prompt has written the header of the answer."""

    efforts = ("low", "medium", "high")

    @property
    def markers(self) -> tuple[str, ...]:
        return START, CHANNEL, _CONSTRAIN, MESSAGE, END

    def is_used_by(self, template: str) -> bool:
        return f"{CHANNEL}final{MESSAGE}" in template

    def after(self, prompt: str) -> Reasoning:
        return replace(self, is_closed=prompt.rstrip().endswith(MESSAGE))

    def skipping(self) -> str:
        return f"{self.opener}{END}{START}assistant"

    def history(self, messages: list[Json]) -> list[Json]:
        """The model expects to see why it made a call; the template calls that "thinking"."""
        return [
            {"thinking": m["reasoning_content"]} | m if m.get("reasoning_content") else m
            for m in messages
        ]

    def grammar(self, lark: Lark) -> str:
        if self.is_closed:
            return ""
        header = f'{lark.marker(CHANNEL)} "analysis" {lark.marker(MESSAGE)}'
        return f'({header} {lark.until(END)} {lark.marker(START)} "assistant")?'

    def answer_grammar(self, lark: Lark, answer: str | None) -> str | None:
        body = lark.without(END) if answer is None else lark.rule(answer)
        if self.is_closed:
            return body
        kind = f'(" " {lark.marker(_CONSTRAIN)} "json")?'
        return f'{lark.marker(CHANNEL)} "final" {kind} {lark.marker(MESSAGE)} {body}'


CHANNELS = Channels(f"{CHANNEL}analysis{MESSAGE}", END)


class ChannelParser(ReplyParser):
    """Parses a reply in Harmony. Text without a header is the answer."""

    def _read_messages(self, has_answer_grammar: bool) -> Reading[None]:
        scanner, answer = self._scanner, self._answer
        while (yield from scanner.peek()):
            header = yield from self._read_header()
            if "analysis" in header:
                self._thought.prose.mark()
                yield from scanner.until(_ENDS_OF_BODY, self._thought.write)
            elif has_answer_grammar:
                yield from self._read_constrained_answer()
            else:
                while end := (yield from self._finder.read(scanner, answer, _ENDS_OF_BODY)):
                    if not answer.prose.is_in_code or "commentary" in header:
                        break
                    answer.write((yield from scanner.read(len(end))))  # it is about the marker
            yield from scanner.take(END, "<|return|>", "<|call|>")

    def _read_header(self) -> Reading[str]:
        """Take a header. That of a call is left from its recipient on, and counts as empty."""
        scanner, parts = self._scanner, list[str]()
        if has_started := (yield from scanner.take(START)):
            yield from scanner.take("assistant")
        recipient = _TO if has_started else Harmony.opener
        if not (yield from scanner.sees(CHANNEL, MESSAGE, recipient, after=SPACES)):
            return ""
        self._answer.prose.mark()
        ends, bare = [MESSAGE], []
        if isinstance(self._calls, Harmony):
            bare = [_TO + start for start in self._calls.starts(self._schemas)]
            ends += (Harmony.opener, *bare)
        if (yield from scanner.until(tuple(ends), parts.append)) in bare:
            yield from scanner.take(_TO)  # the model has left out the namespace
        return "".join(parts) if (yield from scanner.take(MESSAGE)) else ""
