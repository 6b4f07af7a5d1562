"""From a caller's prompt or messages and options to a job, with every error raised on the way."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from skainet.api.inputs import Ids, Item, check_fits, check_may_fit, checked_ids
from skainet.engine.constraints import Grammars
from skainet.engine.generation import Decoding, Generation
from skainet.engine.options import Options, SamplingOptions
from skainet.engine.vocabulary_scores import VocabularyScores
from skainet.errors import ArgumentError
from skainet.text import ChatFormat, ChatPrompt, Tokenizer
from skainet.text.messages import Messages
from skainet.text.schemas import regex_expression, schema_expression


class ChatOptions(Options, total=False):
    """The keyword arguments of the calls that take messages."""

    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: str | Mapping[str, Any] | None
    template_kwargs: Mapping[str, Any] | None
    reasoning: bool | None


_OF_THE_TEMPLATE = ChatOptions.__optional_keys__ - Options.__optional_keys__


class Requests:
    """Makes the generations of one model. It is safe for threads."""

    def __init__(
        self, tokenizer: Tokenizer, n_vocab: int, context: int, defaults: SamplingOptions
    ) -> None:
        self.tokenizer, self.n_vocab, self.context = tokenizer, n_vocab, context
        self._defaults = defaults
        self._decoding = Decoding(tokenizer, context, VocabularyScores(n_vocab))
        self._chat_format = ChatFormat(tokenizer)
        self._grammars = Grammars(tokenizer, n_vocab)

    def ids(self, prompt: str | Ids) -> list[int]:
        if isinstance(prompt, str):
            prompt = self.tokenizer.encode(prompt) if prompt else []
        return checked_ids(prompt, self.n_vocab)

    def refuse_if_huge(self, prompt: str | Ids) -> None:
        if isinstance(prompt, str):
            check_may_fit([prompt], self.tokenizer, self.context)

    def raw(self, prompts: Sequence[str | Ids], options: Mapping[str, Any]) -> list[Generation]:
        for name in _OF_THE_TEMPLATE & options.keys():
            raise ArgumentError(f"{name} needs a chat template; use `chat` or `stream_chat`.")
        settings = self._defaults.updated(options, self.n_vocab)
        answer = _answer_expression(settings)
        grammar = answer and f"start: {answer}"

        def job(prompt: str | Ids) -> Generation:
            self.refuse_if_huge(prompt)
            return self._job(self.ids(prompt), settings, grammar)

        return _for_each(prompts, job)

    def chats(
        self, conversations: Sequence[Messages], options: Mapping[str, Any]
    ) -> list[Generation]:
        of_template = {name: options[name] for name in _OF_THE_TEMPLATE & options.keys()}
        others = {name: options[name] for name in options.keys() - _OF_THE_TEMPLATE}
        settings = self._defaults.updated(others, self.n_vocab)
        answer = _answer_expression(settings)

        def job(messages: Messages) -> Generation:
            chat = self.chat_to_run(messages, **of_template)
            return self._job(self.ids(chat.ids), settings, chat.grammar(answer), chat)

        return _for_each(conversations, job)

    def chat_to_run(self, messages: Messages, **of_template: Any) -> ChatPrompt:
        """`chat_prompt`, but a huge conversation is refused before it is rendered."""
        check_may_fit(list(_texts_shown(messages)), self.tokenizer, self.context)
        return self.chat_prompt(messages, **of_template)

    def chat_prompt(
        self,
        messages: Messages,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        template_kwargs: Mapping[str, Any] | None = None,
        reasoning: bool | None = None,
    ) -> ChatPrompt:
        if not isinstance(reasoning, bool | None):
            raise ArgumentError(f"reasoning must be True or False, not {reasoning!r}.")
        if reasoning is not None and isinstance(template_kwargs, Mapping | None):
            template_kwargs = {"enable_thinking": reasoning, **(template_kwargs or {})}
        return self._chat_format.prompt(
            messages, tools=tools, tool_choice=tool_choice, template_kwargs=template_kwargs
        )

    def _job(
        self,
        ids: list[int],
        settings: SamplingOptions,
        grammar: str | None,
        chat: ChatPrompt | None = None,
    ) -> Generation:
        check_fits(len(ids), self.context, with_answer=settings.max_tokens != 0)
        constraint = self._grammars.constraint(grammar) if grammar else None
        return Generation(ids, settings, self._decoding, constraint, chat)


def _for_each(prompts: Sequence[Item], job: Callable[[Item], Generation]) -> list[Generation]:
    """In a batch, an error says which prompt it is about."""
    jobs = []
    for number, prompt in enumerate(prompts, 1):
        try:
            jobs.append(job(prompt))
        except ArgumentError as error:
            if len(prompts) > 1:
                error.args = (f"Prompt {number} of {len(prompts)}: {error}",)
            raise
    return jobs


def _texts_shown(messages: object) -> Iterator[str]:
    """What any template shows of unchecked messages. It may cut the assistant's, and trim all."""
    for message in messages if isinstance(messages, list | tuple) else [{"content": messages}]:
        if isinstance(message, Mapping) and message.get("role") != "assistant":
            content = message.get("content")
            for part in content if isinstance(content, list | tuple) else [content]:
                if isinstance(text := part.get("text") if isinstance(part, Mapping) else part, str):
                    yield text.strip()


def _answer_expression(settings: SamplingOptions) -> str | None:
    if settings.json_schema is not None:
        return schema_expression(settings.json_schema)
    return None if settings.regex is None else regex_expression(settings.regex)
