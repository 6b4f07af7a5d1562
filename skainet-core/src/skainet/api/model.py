"""A loaded model: every call that users make on it."""

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import NDArray

from skainet.api.inputs import Ids, checked_list
from skainet.api.pictures import PictureProcessor
from skainet.api.progress import Progress, reporting
from skainet.api.reading import completion_of
from skainet.api.requests import ChatOptions, RawOptions, RequestProcessor
from skainet.api.results import Completion, Perplexity, Ranked, Score
from skainet.api.retrieval.embedder import Embedder
from skainet.api.retrieval.reranker import Reranker, yes_no_reranker
from skainet.api.scoring import Scorer
from skainet.api.stream import Stream, start_streams
from skainet.assembly.prepared import Prepared
from skainet.engine.generation import Generation
from skainet.engine.stepper import Stepper
from skainet.errors import ArgumentError, closed_error
from skainet.formats import Checkpoint
from skainet.formats.fingerprint import fingerprint_of
from skainet.runtime.plan import MemoryPlan
from skainet.text import Tokenizer
from skainet.text.chat.efforts import Effort
from skainet.text.chat.messages import Messages

_DOES = {"generate": "generates text", "embed": "is an embedding model", "rerank": "is a reranker"}


@dataclass(frozen=True)
class Resources:
    """The objects that a model releases when it is closed."""

    tokenizer: Tokenizer
    stepper: Stepper
    processor: RequestProcessor | Embedder | Reranker
    checkpoint: Checkpoint

    def close(self) -> None:
        self.stepper.close()
        if isinstance(self.processor, RequestProcessor):
            self.processor.pictures.close()


class Model:
    """A model from `skainet.load`. Threads and tasks may share it; their calls are batched."""

    def __init__(self, prepared: Prepared, resources: Resources) -> None:
        self._open_resources: Resources | None = resources
        self._stop = weakref.finalize(self, resources.close)
        self.path = prepared.checkpoint.path
        self.name = prepared.checkpoint.name
        """Its file's or folder's name, or its hub id."""
        self.family = prepared.description.family
        self.n_vocab = prepared.description.n_vocab
        self.context_length = prepared.context
        self.eos_ids = resources.tokenizer.eos_ids
        self.task = prepared.description.task
        """What the model is for: "generate", "embed" or "rerank"."""
        self.is_encoder = self.task != "generate"
        """Whether it embeds or reranks, and does nothing else."""
        self.has_chat_template = bool(resources.tokenizer.vocabulary.templates)
        self.bindings = prepared.lowered.bindings
        """For each op, the provider that runs it."""
        providers = [run.provider for run in prepared.lowered.runs]
        self.backend = max(providers, key=lambda provider: provider.priority).name
        """The highest provider in use."""
        self.threads = prepared.threads
        self._text_plan = prepared.plan

    def __repr__(self) -> str:
        state = f"on {self.backend}" if self._open_resources else "closed"
        return f"<skainet.Model {self.name!r} ({self.family}) {state}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """End all calls, and release the files, threads and memory. Streams end as cancelled."""
        self._open_resources = None
        self._stop()

    def clear_cache(self) -> None:
        """Empty the prefix cache, so that later calls reuse nothing of earlier ones."""
        resources = self._resources
        resources.stepper.clear_cache()
        if isinstance(resources.processor, RequestProcessor):
            resources.processor.clear_cache()

    def tuning(self, rows: int = 1) -> dict[str, int | str]:
        """What the kernels have chosen so far for steps of this many rows, to gain speed."""
        return self._resources.stepper.tuning(rows)

    @cached_property
    def plan(self) -> MemoryPlan:
        """The memory plan that it was loaded with. A vision tower is planned on first use."""
        pictures = self._pictures
        return pictures.plan if pictures else self._text_plan

    @property
    def has_vision(self) -> bool:
        """Whether it has a vision tower that can be run, so that messages may have images."""
        pictures = self._pictures
        return pictures is not None and pictures.has_tower

    @cached_property
    def fingerprint(self) -> str:
        """The identity of its files by content, as `skainet.fingerprint` gives it."""
        resources = self._resources
        with resources.stepper.watch.reading() as check_files:
            check_files()
            return fingerprint_of(resources.checkpoint)

    @property
    def tokenizer(self) -> Tokenizer:
        """The model's tokenizer."""
        return self._resources.tokenizer

    def generate(self, prompt: str | Ids, **options: Unpack[RawOptions]) -> Completion:
        """Continue a text or token ids, with no template.

        Control tokens spelled in the text count as tokens, unless `special` is false. With a
        `suffix`, a code model writes what belongs between the prompt and that.
        """
        return self._complete(self._requests.raw_jobs([prompt], options))[0]

    def chat(self, messages: Messages, **options: Unpack[ChatOptions]) -> Completion:
        """Answer a string or OpenAI-style messages, through the model's own template."""
        return self._complete(self._requests.chat_jobs([messages], options))[0]

    def stream(self, prompt: str | Ids, **options: Unpack[RawOptions]) -> Stream:
        """`generate`, token by token. The work starts at once."""
        return self.stream_batch([prompt], **options)[0]

    def stream_chat(self, messages: Messages, **options: Unpack[ChatOptions]) -> Stream:
        """`chat`, token by token. The work starts at once."""
        return self.stream_chat_batch([messages], **options)[0]

    async def agenerate(self, prompt: str | Ids, **options: Unpack[RawOptions]) -> Completion:
        """`generate` for asyncio. Cancelling the task cancels the work."""
        return await self._complete_async(lambda: self._requests.raw_jobs([prompt], options))

    async def achat(self, messages: Messages, **options: Unpack[ChatOptions]) -> Completion:
        """`chat` for asyncio. Cancelling the task cancels the work."""
        return await self._complete_async(lambda: self._requests.chat_jobs([messages], options))

    def generate_batch(
        self,
        prompts: Iterable[str | Ids],
        *,
        progress: Progress = None,
        **options: Unpack[RawOptions],
    ) -> list[Completion]:
        """`generate` for each prompt, in input order. `progress` is True or f(done, total)."""
        jobs = self._requests.raw_jobs(checked_list(prompts, "prompts"), options)
        return self._complete(jobs, progress)

    def chat_batch(
        self,
        conversations: Iterable[Messages],
        *,
        progress: Progress = None,
        **options: Unpack[ChatOptions],
    ) -> list[Completion]:
        """`chat` for each conversation, in input order."""
        jobs = self._requests.chat_jobs(checked_list(conversations, "conversations"), options)
        return self._complete(jobs, progress)

    def stream_batch(
        self, prompts: Iterable[str | Ids], *, n: int = 1, **options: Unpack[RawOptions]
    ) -> list[Stream]:
        """`stream` for each prompt in turn, `n` times over. Choice i has the seed `seed + i`.

        A prompt is tokenized and evaluated once, and all the streams share one call's fair share.
        """
        jobs = self._requests.raw_jobs(checked_list(prompts, "prompts"), options, n)
        return start_streams(jobs, self._resources.stepper, self)

    def stream_chat_batch(
        self, conversations: Iterable[Messages], *, n: int = 1, **options: Unpack[ChatOptions]
    ) -> list[Stream]:
        """`stream_chat` for each conversation in turn, `n` times over, as in `stream_batch`."""
        jobs = self._requests.chat_jobs(checked_list(conversations, "conversations"), options, n)
        return start_streams(jobs, self._resources.stepper, self)

    def apply_chat_template(
        self,
        messages: Messages,
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        template_kwargs: Mapping[str, Any] | None = None,
        reasoning: bool | Effort | None = None,
        continue_final_message: bool | None = None,
    ) -> list[int]:
        """The ids that `chat` would evaluate."""
        return self._requests.chat_prompt(
            messages,
            tools=tools,
            tool_choice=tool_choice,
            template_kwargs=template_kwargs,
            reasoning=reasoning,
            continue_final_message=continue_final_message,
        ).ids

    def logits(self, ids: Ids) -> NDArray[np.float32]:
        """The logits after each of these ids, one row for each. No BOS is added."""
        return self._scorer.logits(ids)

    def score(self, context: str | Ids, continuations: Iterable[str | Ids]) -> list[Score]:
        """How likely each continuation is. Token boundaries are those of the joined text."""
        return self._scorer.score(context, continuations)

    def choose(
        self,
        messages: Messages,
        labels: Iterable[str],
        *,
        template_kwargs: Mapping[str, Any] | None = None,
    ) -> dict[str, float]:
        """For each label, the probability that the answer begins with it and not with another."""
        chat = self._requests.checked_chat_prompt(
            messages, template_kwargs=template_kwargs, reasoning=False
        )
        return self._scorer.choose(chat, labels)

    def perplexity(
        self, text: str | Ids, *, window: int | None = None, progress: Progress = None
    ) -> Perplexity:
        """How well the model predicts every token but the first of a text of any length.

        The text is read in separate windows of `window` tokens: by default 2048, or the context.
        """
        with reporting(progress, "token") as report:
            return self._scorer.perplexity(text, window, report)

    def embed(
        self,
        texts: str | Iterable[str | Ids],
        *,
        truncate: bool = False,
        prompt_name: str | None = None,
        dimensions: int | None = None,
        progress: Progress = None,
    ) -> NDArray[np.float32]:
        """Embed texts: one row for each, pooled and normalised as the model says.

        `prompt_name` chooses one of the model's prompts, such as "query", in place of its default.
        `dimensions` keeps that many of the first columns, which are not normalised again.
        """
        with reporting(progress, "text") as report:
            return self._embedder.embed(texts, truncate, prompt_name, dimensions, report)

    @property
    def max_dimensions(self) -> int:
        """The most `dimensions` that `embed` takes. A model may give fewer by default."""
        return self._embedder.max_dimensions

    def count_embedded_tokens(
        self,
        texts: str | Iterable[str | Ids],
        *,
        prompt_name: str | None = None,
        at_most: int | None = None,
        progress: Progress = None,
    ) -> list[int]:
        """How many tokens each text has for `embed`, with its prompt and markers, before a cut.

        Counting stops at `at_most`, so that a huge text is not read to its end.
        """
        with reporting(progress, "text") as report:
            return self._embedder.count_tokens(texts, prompt_name, at_most, report)

    def rerank(
        self,
        query: str,
        documents: Iterable[str],
        top_n: int | None = None,
        *,
        truncate: bool = False,
        prompt_name: str | None = None,
        progress: Progress = None,
    ) -> list[Ranked]:
        """Score each document against the query, and give the best `top_n`, or all, best first.

        A pair that is longer than the context is an error, unless `truncate` is true.
        """
        with reporting(progress, "document") as report:
            return self._reranker.rerank(query, documents, top_n, truncate, prompt_name, report)

    @property
    def _resources(self) -> Resources:
        if not (resources := self._open_resources):
            raise closed_error()
        return resources

    @property
    def _requests(self) -> RequestProcessor:
        processor = self._resources.processor
        if not isinstance(processor, RequestProcessor):
            raise ArgumentError(f"{self.name} {_DOES[self.task]}; it can only `{self.task}`.")
        return processor

    @property
    def _embedder(self) -> Embedder:
        processor = self._resources.processor
        if not isinstance(processor, Embedder):
            raise ArgumentError(
                f"{self.name} {_DOES[self.task]} and gives no embeddings; load an embedding "
                "model, such as sentence-transformers/all-MiniLM-L6-v2."
            )
        return processor

    @property
    def _reranker(self) -> Reranker:
        resources = self._resources
        if isinstance(resources.processor, Reranker):
            return resources.processor
        parts = resources.tokenizer, resources.stepper, self.n_vocab, self.context_length
        if self.task == "generate" and (reranker := yes_no_reranker(*parts)):
            return reranker
        raise ArgumentError(
            f"{self.name} {_DOES[self.task]} and does not rerank; load a reranker, such as "
            "cross-encoder/ms-marco-MiniLM-L6-v2."
        )

    @property
    def _pictures(self) -> PictureProcessor | None:
        """None for an encoder, and once the model is closed."""
        processor = self._open_resources and self._open_resources.processor
        return processor.pictures if isinstance(processor, RequestProcessor) else None

    @property
    def _scorer(self) -> Scorer:
        return Scorer(self._requests, self._resources.stepper)

    def _complete(self, jobs: Sequence[Generation], progress: Progress = None) -> list[Completion]:
        with reporting(progress, "prompt") as report:
            self._resources.stepper.run(jobs, report)
        return [completion_of(job) for job in jobs]

    async def _complete_async(self, make_jobs: Callable[[], list[Generation]]) -> Completion:
        import asyncio

        (job,) = await asyncio.to_thread(make_jobs)  # a long text or a first schema takes a while
        await self._resources.stepper.run_async(job)
        return completion_of(job)
