"""Turns prompts, messages and options into jobs, in the caller's thread."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeGuard

from skainet.api.inputs import (
    Ids,
    Item,
    check_fits,
    check_may_fit,
    check_message_count,
    checked_ids,
)
from skainet.api.pictures import PictureProcessor
from skainet.engine.constraints import Grammars
from skainet.engine.generation import Generation, SharedResources
from skainet.engine.options import Options, SamplingOptions
from skainet.engine.prompt import Prompt
from skainet.engine.sampling.vocabulary_scores import VocabularyScores
from skainet.errors import ArgumentError
from skainet.runtime.counts import checked_count
from skainet.text import ChatFormat, ChatPrompt, Tokenizer
from skainet.text.chat.efforts import Effort
from skainet.text.chat.messages import Messages, is_picture, texts_in
from skainet.text.constraints.schemas import regex_expression, schema_expression
from skainet.text.infill import can_infill, infill_prompt
from skainet.text.tokens.added import Part
from skainet.text.tokens.tokenizer import check_text, token_list

MAX_CHOICES = 4096


class RawOptions(Options, total=False):
    """The keyword arguments of the calls that continue a prompt with no template."""

    special: bool | None
    suffix: str | None


class ChatOptions(Options, total=False):
    """The keyword arguments of the calls that take messages."""

    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: str | Mapping[str, Any] | None
    template_kwargs: Mapping[str, Any] | None
    reasoning: bool | Effort | None
    continue_final_message: bool | None


_CHAT_ONLY = ChatOptions.__optional_keys__ - Options.__optional_keys__
_RAW_ONLY = RawOptions.__optional_keys__ - Options.__optional_keys__


class RequestProcessor:
    """Checks, renders and tokenizes one model's requests. It is safe for threads."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        n_vocab: int,
        context: int,
        defaults: SamplingOptions,
        pictures: PictureProcessor,
    ) -> None:
        self.pictures = pictures
        self.tokenizer, self.n_vocab, self.context = tokenizer, n_vocab, context
        self._defaults = defaults
        self._shared = SharedResources(tokenizer, context, VocabularyScores(n_vocab))
        self._chat_format = ChatFormat(tokenizer, pictures)
        self._grammars = Grammars(tokenizer, n_vocab)

    def ids(self, prompt: str | Ids, *, special: bool = False) -> list[int]:
        """Tokenize a text, or check given ids."""
        if isinstance(prompt, str):
            prompt = self.tokenizer.encode(prompt, special=special) if prompt else []
        return checked_ids(prompt, self.n_vocab)

    def refuse_if_huge(self, *prompts: str | Ids | None) -> None:
        """Refuse texts that are far too long for the context, without tokenizing them whole."""
        texts = [prompt for prompt in prompts if isinstance(prompt, str)]
        check_may_fit(texts, self.tokenizer, self.context)

    def raw_jobs(
        self, prompts: Sequence[str | Ids], options: Mapping[str, Any], n: int = 1
    ) -> list[Generation]:
        """Make `n` jobs for each prompt, with no template."""
        if names := _CHAT_ONLY & options.keys():
            raise ArgumentError(f"{min(names)} needs a chat template; use `chat` or `stream_chat`.")
        sampling = self._sampling_options(options, without=_RAW_ONLY)
        answer = _answer_expression(sampling)
        grammar = answer and f"start: {answer}"
        special, suffix = options.get("special"), options.get("suffix")
        if not isinstance(special, bool | None):
            raise ArgumentError(f"special must be True or False, not {special!r:.60}.")
        special = special is not False

        def jobs(prompt: str | Ids) -> list[Generation]:
            self.refuse_if_huge(prompt, suffix)
            if self._fills_in(suffix):
                ids = self._infill_ids(prompt, suffix)
            else:
                ids = self.ids(prompt, special=special)
            return self._choices(n, ids, sampling, grammar, special=special)

        return _for_each(prompts, jobs)

    def chat_jobs(
        self, conversations: Sequence[Messages], options: Mapping[str, Any], n: int = 1
    ) -> list[Generation]:
        """Make `n` jobs for each conversation, through the chat template."""
        if names := _RAW_ONLY & options.keys():
            raise ArgumentError(f"{min(names)} is for a raw prompt; use `generate` or `stream`.")
        template_options = {name: options[name] for name in _CHAT_ONLY & options.keys()}
        sampling = self._sampling_options(options, without=_CHAT_ONLY)
        template_options["salt"] = sampling.cache_salt
        answer = _answer_expression(sampling)
        prompts: dict[int, ChatPrompt] = {}  # a conversation that is repeated is rendered once

        def jobs(messages: Messages) -> list[Generation]:
            if id(messages) not in prompts:
                prompts[id(messages)] = self.checked_chat_prompt(messages, **template_options)
            chat = prompts[id(messages)]
            return self._choices(n, self.ids(chat.ids), sampling, chat.grammar(answer), chat)

        return _for_each(conversations, jobs)

    def checked_chat_prompt(self, messages: Messages, **template_options: Any) -> ChatPrompt:
        """`chat_prompt`, but a huge conversation is refused before it is tokenized.

        What every template must show is checked even before rendering.
        """
        shows_tools = template_options.get("tool_choice") != "none"
        tools = template_options.get("tools") if shows_tools else None
        texts = texts_in([_always_shown(messages), tools], "The messages and tools")
        self.refuse_if_huge(*(text.strip() for text in texts))
        if isinstance(messages, list | tuple):
            check_message_count(len(messages), self.context)
        return self._chat_format.prompt(
            messages, check_size=self.refuse_if_huge, **template_options
        )

    def clear_cache(self) -> None:
        """Forget the texts and pictures of earlier conversations."""
        self._chat_format.clear_cache()
        self.pictures.clear_cache()

    def chat_prompt(self, messages: Messages, **template_options: Any) -> ChatPrompt:
        """Render and tokenize a conversation of any length."""
        return self._chat_format.prompt(messages, **template_options)

    def prompt(self, ids: Iterable[int], chat: ChatPrompt | None, salt: str = "") -> Prompt:
        """The engine's prompt for ids that begin with those of `chat`, if there is one."""
        if not (chat and chat.picture_rows):
            return Prompt(ids, salt=salt)
        self.pictures.allocate()
        return Prompt(ids, chat.picture_rows, salt)

    def _sampling_options(
        self, options: Mapping[str, Any], without: frozenset[str]
    ) -> SamplingOptions:
        others = {name: value for name, value in options.items() if name not in without}
        return self._defaults.updated(others, self.n_vocab)

    def _fills_in(self, suffix: object) -> TypeGuard[str]:
        """Whether to fill in the middle. An empty suffix counts only for a model that can."""
        if suffix is None:
            return False
        check_text(suffix, "The suffix")
        return bool(suffix) or can_infill(self.tokenizer.vocabulary)

    def _infill_ids(self, prefix: str | Ids, suffix: str) -> list[int]:
        """The prompt for filling in. Control tokens spelled in either text stay text."""
        parts: list[Part] = []
        if not isinstance(prefix, str):
            parts += token_list(prefix, self.n_vocab)
        elif prefix:
            check_text(prefix, "The text")
            parts.append(prefix)
        return self.ids(infill_prompt(self.tokenizer, parts, suffix))

    def _choices(
        self,
        n: int,
        ids: list[int],
        sampling: SamplingOptions,
        grammar: str | None,
        chat: ChatPrompt | None = None,
        special: bool = True,
    ) -> list[Generation]:
        """`n` jobs for one prompt, with consecutive seeds."""
        check_fits(len(ids), self.context, with_answer=sampling.max_tokens != 0)
        prompt = self.prompt(ids, chat, sampling.cache_salt)
        jobs: list[Generation] = []
        for index in range(checked_count("n", n, MAX_CHOICES)):
            constraint = self._grammars.constraint(grammar) if grammar else None
            previous = jobs[-1] if jobs else None
            options = sampling.for_choice(index)
            jobs.append(
                Generation(
                    prompt, options, self._shared, constraint, chat, previous, special=special
                )
            )
        return jobs


def _for_each(
    prompts: Sequence[Item], jobs_of: Callable[[Item], list[Generation]]
) -> list[Generation]:
    """Collect the jobs of all prompts. In a batch, an error says which prompt it is about."""
    jobs = []
    for number, prompt in enumerate(prompts, 1):
        try:
            jobs.extend(jobs_of(prompt))
        except ArgumentError as error:
            if len(prompts) > 1:
                error.args = (f"Prompt {number} of {len(prompts)}: {error}",)
            raise
    return jobs


def _always_shown(messages: object) -> object:
    """Unchecked messages, less pictures and the assistant's text, which a template may cut."""
    if not isinstance(messages, list | tuple):
        return messages
    shown = (
        m.get("tool_calls" if m.get("role") == "assistant" else "content")
        for m in messages
        if isinstance(m, Mapping)
    )
    parts = (
        part for each in shown for part in (each if isinstance(each, list | tuple) else [each])
    )
    return [part for part in parts if not is_picture(part)]


def _answer_expression(sampling: SamplingOptions) -> str | None:
    if sampling.json_schema is not None:
        return schema_expression(sampling.json_schema)
    return None if sampling.regex is None else regex_expression(sampling.regex)
