"""Pre-tokenizers, which normalize text and split it into words, and GGUF's names for them."""

from dataclasses import dataclass, replace
from typing import Literal

from skainet.errors import ModelFileError, UnsupportedModelError
from skainet.formats.files import quoted

SpacePrefix = Literal["never", "always", "missing", "first", "start"]
Form = Literal["NFC", "NFD", "NFKC", "NFKD"]


@dataclass(frozen=True)
class PreTokenizer:
    """What happens to each segment of text between added tokens, before the algorithm runs."""

    patterns: tuple[str, ...] = ()
    """Each in turn splits the words so far into its matches and what lies between them."""
    unicode_form: Form | None = None
    ignore_merges: bool = False
    """A word that is itself a token is taken as that, whatever the merges would give."""
    space_prefix: SpacePrefix = "never"
    """Which segments get a space put first.

    "missing": those that lack one. "first": the first, if it lacks one. "start": the first, and any
    other that lacks one.
    """
    lowercase: bool = False
    strip_accents: bool = False
    character_map: bytes = b""
    """SentencePiece's compiled table of replacements."""
    squeezes_spaces: bool = False
    """Runs of spaces become one, and those at the ends are dropped."""


_SPACES = r"\s+(?!\S)|\s+"
_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"

GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|" + _SPACES


def _words(letters: str, digits: str, signs: str = r"[^\s\p{L}\p{N}]+[\r\n]*") -> tuple[str]:
    return (rf"{letters}|{digits}| ?{signs}|\s*[\r\n]+|{_SPACES}",)


def _cased_words(suffix: str, digits: str) -> tuple[str]:
    letters = f"{_LEAD}{_UPPER}*{_LOWER}+{suffix}|{_LEAD}{_UPPER}+{_LOWER}*{suffix}"
    return _words(letters, digits, r"[^\s\p{L}\p{N}]+[\r\n/]*")


_LETTERS = _CONTRACTIONS + "|" + _LEAD + r"\p{L}+"
_MARKED_LETTERS = _CONTRACTIONS + "|" + _LEAD + r"[\p{L}\p{M}]+"
_DEEPSEEK_WORDS = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|" + _SPACES
)

# The values of tokenizer.ggml.pre. The first name of each group is the one that we write.
_NAMED = {
    "llama-bpe llama3 llama-v3 smaug-bpe lfm2 falcon3": PreTokenizer(
        _words(_LETTERS, _THREE_DIGITS), ignore_merges=True
    ),
    "dbrx": PreTokenizer(_words(_LETTERS, _THREE_DIGITS)),
    "qwen2 deepseek-r1-qwen": PreTokenizer(_words(_LETTERS, _DIGIT), "NFC"),
    "qwen35": PreTokenizer(_words(_MARKED_LETTERS, _DIGIT, r"[^\s\p{L}\p{M}\p{N}]+[\r\n]*"), "NFC"),
    "tekken pixtral": PreTokenizer(_cased_words("", _DIGIT), ignore_merges=True),
    "gpt-4o llama4": PreTokenizer(_cased_words(_CONTRACTIONS + "?", _THREE_DIGITS)),
    "smollm starcoder refact": PreTokenizer((_DIGIT, GPT2_WORDS)),
    "gpt-2 phi-2 roberta-bpe": PreTokenizer((GPT2_WORDS,)),
    "modern-bert olmo mpt": PreTokenizer((GPT2_WORDS,), "NFC"),
    "deepseek-v3": PreTokenizer(
        (_THREE_DIGITS, "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+", _DEEPSEEK_WORDS)
    ),
    "default": PreTokenizer((r"[\p{P}$+<=>^~|]+", GPT2_WORDS, r"\p{N}+", "[0-9]{3}")),
}
_KNOWN_TOKEN_IDS = {
    ("<|begin_of_text|>", 128000): "llama-bpe",
    ("<|endoftext|>", 151643): "qwen2",
    ("<|endoftext|>", 50256): "gpt-2",
}


def by_name(name: str) -> PreTokenizer:
    """The pre-tokenizer that GGUF calls `name`."""
    for names, pretokenizer in _NAMED.items():
        if name in names.split():
            return pretokenizer
    raise UnsupportedModelError(
        f"The pre-tokenizer {quoted(name)} is unknown to this version; "
        "load the model's SafeTensors files, whose tokenizer.json spells it out."
    )


def infer_name(tokens: list[str]) -> str:
    """The name that an early file lacks, if its vocabulary is a well-known one."""
    for (spelling, token), name in _KNOWN_TOKEN_IDS.items():
        if tokens[token : token + 1] == [spelling]:
            return name
    raise ModelFileError(
        "The file does not name its pre-tokenizer (tokenizer.ggml.pre), so text cannot "
        "be cut as the model expects; use a newer conversion of the model."
    )


def name_of(pretokenizer: PreTokenizer) -> str:
    """GGUF's name for a pre-tokenizer. Of two with its patterns, the exact match is chosen."""
    patterns = tuple(
        pattern.replace(r"[\p{L}]", r"\p{L}").replace("\r", r"\r").replace("\n", r"\n")
        for pattern in pretokenizer.patterns
    )
    alike = [names for names, known in _NAMED.items() if known.patterns == patterns]
    if not alike or pretokenizer.space_prefix != "never":
        raise UnsupportedModelError("GGUF has no name for this model's pre-tokenizer.")
    wanted = replace(pretokenizer, patterns=patterns)
    return max(alike, key=lambda names: _NAMED[names] == wanted).split()[0]
