"""Fill-in-the-middle: the prompt that asks a code model for the text between two others."""

from skainet.errors import ArgumentError
from skainet.formats.vocabulary import Vocabulary
from skainet.text.tokens.added import Part
from skainet.text.tokens.tokenizer import Tokenizer

_ROLES = ("fim_pre", "fim_suf", "fim_mid")
# How vocabularies spell the three markers, for files that do not give their ids.
_SPELLINGS = (
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),
    ("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),
    ("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"),
    ("▁<PRE>", "▁<SUF>", "▁<MID>"),
    ("<PRE>", "<SUF>", "<MID>"),
    ("<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"),
    ("<|prefix|>", "<|suffix|>", "<|middle|>"),
)
# Padding, and the start of another repository or file: the model has finished this one.
_END_ROLES = ("fim_pad", "fim_rep", "fim_sep")
_END_SPELLINGS = (
    *("<|fim_pad|>", "<fim_pad>", "<fim-pad>"),
    *("<|repo_name|>", "<|fim_repo|>", "<fim-repo>", "<reponame>", "<repo_name>", "<REPO>"),
    *("<|file_sep|>", "<file_sep>", "<|file_separator|>", "▁<EOT>", "<EOT>"),
)


def can_infill(vocabulary: Vocabulary) -> bool:
    """Whether the model has the markers of fill-in-the-middle."""
    return bool(_markers(vocabulary))


def infill_prompt(tokenizer: Tokenizer, prefix: list[Part], suffix: str) -> list[int]:
    """The ids of a prompt whose continuation belongs between `prefix` and `suffix`."""
    if not (markers := _markers(tokenizer.vocabulary)):
        raise ArgumentError(
            "The model has no fill-in-the-middle tokens, so it cannot take a suffix; "
            "use a code model, such as Qwen2.5-Coder."
        )
    before_prefix, before_suffix, before_middle = markers
    ids = tokenizer.encode_parts([before_prefix, *prefix])
    ids += tokenizer.encode_parts([before_suffix, suffix, before_middle], continues=True)
    return tokenizer.with_bos(ids) if tokenizer.vocabulary.add_bos else ids


def infill_end_ids(vocabulary: Vocabulary) -> frozenset[int]:
    """The tokens that end a completion of code, besides those that end any text."""
    if not can_infill(vocabulary):
        return frozenset()
    ends = [*map(vocabulary.roles.get, _END_ROLES), *map(vocabulary.ids.get, _END_SPELLINGS)]
    return frozenset(token for token in ends if token is not None)


def _markers(vocabulary: Vocabulary) -> list[int]:
    """The ids that come before the prefix, the suffix and the middle; none if one is missing."""
    for spellings in _SPELLINGS:
        found = map(vocabulary.roles.get, _ROLES, map(vocabulary.ids.get, spellings))
        if len(markers := [token for token in found if token is not None]) == len(_ROLES):
            return markers
    return []
