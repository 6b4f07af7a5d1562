"""`Vocabulary`: a tokenizer's data, whichever file it came from."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from itertools import repeat
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from skainet.errors import ModelFileError
from skainet.formats.files import quoted
from skainet.formats.vocabulary.library import LibraryEncoder
from skainet.formats.vocabulary.pretokenizers import PreTokenizer

Json = dict[str, Any]
AlgorithmName = Literal["byte_bpe", "character_bpe", "wordpiece", "unigram"]

SPACE = "\u2581"
"""How SentencePiece spells a space."""
BYTE_TOKENS = tuple(f"<0x{byte:02X}>" for byte in range(256))
"""How SentencePiece spells each byte."""

END_ROLES = ("eos", "eot", "eom")
_BYTE = re.compile("<0x[0-9A-Fa-f]{2}>")
_MARKER = re.compile("<[|｜].+>|<.+[|｜]>")
# Files name one end token, often that of plain text, although chat turns end with another.
ENDS_OF_TURN = (
    "<|eot_id|>",
    "<|eom_id|>",
    "<|im_end|>",
    "<|end|>",
    "<end_of_turn>",
    "<turn|>",
    "<|tool_response>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<｜end▁of▁sentence｜>",
    "<eos>",
    "<|return|>",
    "<|call|>",
)


class TokenType(IntEnum):
    """GGUF's token types. Text can spell a USER_DEFINED token, but not a CONTROL token."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


@dataclass(frozen=True)
class PairFormat:
    """How two texts are joined, inside the markers that a single text gets."""

    separator: tuple[int, ...] = ()
    has_types: bool = False
    """Whether the tokens after the separator have the token type 1."""


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The tokens, how text is split into them, and the chat templates. It holds no file open."""

    algorithm: AlgorithmName
    """BPE over bytes (GPT-2's), BPE over characters (SentencePiece's), WordPiece or Unigram."""
    tokens: Sequence[str] = field(repr=False)
    """As GGUF spells them: for WordPiece too, SPACE marks the start of a word."""
    ids: Mapping[str, int] = field(repr=False)
    token_types: NDArray[np.uint8]
    pretokenizer: PreTokenizer
    """How text is prepared, as far as GGUF can say it."""
    merges: NDArray[np.int32] | None
    """A row for each, first to last: the token that it makes, and the length of its left part."""
    scores: NDArray[np.float32] | None
    """Unigram's log-probabilities. In BPE without `merges`, the highest score merges first."""
    roles: Mapping[str, int]
    """The ids of "bos", "eos" and the other roles in `GGUF_ROLES`, of those that there are."""
    add_bos: bool
    add_eos: bool
    templates: Mapping[str, str] = field(repr=False)
    """Chat templates by name: "default", and for some models "tool_use"."""
    pair: PairFormat = field(default_factory=PairFormat)
    extra_eos_ids: frozenset[int] = frozenset()
    n_logits: int = 0
    """How many logits the model has, where it is padded to more than there are tokens."""
    lstrip_ids: frozenset[int] = frozenset()
    rstrip_ids: frozenset[int] = frozenset()
    """Added tokens that strip the white space before them, and after them."""
    library: LibraryEncoder | None = field(default=None, repr=False)
    """Encodes all but a GGUF's BPE, for which `text.tokens.bpe` starts sooner."""
    unexportable: str = ""
    """A part of the tokenizer that GGUF has no place for."""

    def __post_init__(self) -> None:
        if not all(_BYTE.fullmatch(spelling) for spelling in self.of_type(TokenType.BYTE)):
            raise damaged_tokenizer("a byte token is not spelled like <0x0A>")
        others = [*zip(repeat("eos"), self.extra_eos_ids), *zip(repeat("sep"), self.pair.separator)]
        for role, token in [*self.roles.items(), *others]:
            if type(token) is not int:
                raise damaged_tokenizer(f"its {role} token id {quoted(token)} is not an integer")
            if not 0 <= token < len(self.tokens):
                raise damaged_tokenizer(
                    f"its {role} token id {token} is outside the vocabulary "
                    f"of {len(self.tokens):,} tokens"
                )
        self._mark_control_tokens()

    def _mark_control_tokens(self) -> None:
        """Make turn markers control tokens, so that users cannot spell them. Some files do not."""
        names = [*ENDS_OF_TURN, "<start_of_turn>"]
        if self.ids.get("<s>", -1) == self.roles.get("bos"):  # in Gemma, <s> and </s> are HTML
            names.append("</s>")
        markers = [self.ids[name] for name in names if name in self.ids]
        for spelling, token in self.of_type(TokenType.USER_DEFINED).items():
            if _MARKER.fullmatch(spelling) or token in self.roles.values():
                markers.append(token)
        self.token_types[markers] = TokenType.CONTROL

    def with_library(self, definition: Json, added: Mapping[int, Json]) -> "Vocabulary":
        """A copy that encodes by a tokenizer.json, and its entries for added tokens by id."""
        is_control = np.isin(self.token_types, (TokenType.CONTROL, TokenType.UNKNOWN))
        control = frozenset(np.flatnonzero(is_control).tolist())
        return replace(self, library=LibraryEncoder(definition, added, control))

    @property
    def eos_ids(self) -> frozenset[int]:
        """Every id that ends a text or a turn."""
        by_role = (self.roles[role] for role in END_ROLES if role in self.roles)
        ends = {end for end in ENDS_OF_TURN if end in self.ids}
        if {"<|return|>", "<|call|>"} <= ends:  # in Harmony, a turn has several messages
            ends.discard("<|end|>")
        return self.extra_eos_ids.union(by_role, map(self.ids.__getitem__, ends))

    @cached_property
    def adds_space(self) -> bool:
        """Whether the first token of a text starts with a space that the text did not have."""
        if self.algorithm == "wordpiece":
            return True
        if self.library is None:
            return self.pretokenizer.space_prefix != "never"
        first = self.library.encode_parts(["a"])[:1]
        return any(self.tokens[token].startswith((SPACE, "Ġ")) for token in first)

    def template_variables(self) -> Json:
        """`bos_token`, `eos_token` and the like, which chat templates use."""
        return {f"{role}_token": self.tokens[token] for role, token in self.roles.items()}

    def of_type(self, *token_types: TokenType) -> dict[str, int]:
        """The ids of the tokens of these types, by spelling."""
        found = np.flatnonzero(np.isin(self.token_types, token_types)).tolist()
        return {self.tokens[token]: token for token in found}


def placeholder(token: int) -> str:
    """A spelling for an id that has none."""
    return f"[PAD{token}]"


def index_tokens(tokens: Sequence[str]) -> dict[str, int]:
    """The id of each token, by its spelling."""
    return dict(zip(tokens, range(len(tokens)), strict=True))


def damaged_tokenizer(cause: str) -> ModelFileError:
    """The error for a tokenizer whose data contradicts itself."""
    return ModelFileError(
        f"The model's tokenizer is damaged: {cause}; download or convert it again."
    )
