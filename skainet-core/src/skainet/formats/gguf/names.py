"""What the names of GGUF files say: their shards, their quantisation, and what they hold."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from posixpath import basename, dirname

DEFAULT_QUANTISATION = "Q4_K_M"

_SHARD_NAME = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>\d{5})(?P<suffix>\.gguf)", re.I)
# Named .gguf, but no models: vision towers, importance matrices and macOS's ._ files.
_COMPANION = re.compile(r"mmproj|(^|[/.])imatrix[^/-]*$|(^|/)\._", re.I)
# It starts a drafter's name or folder. Further on, "MTP" marks a whole model that has such a head.
_DRAFTER = re.compile(r"(^|/)(mtp|dflash|dspark|eagle3)([-_./]|$)", re.I)
_QUANTISATION = re.compile(r"(?<![^\W_])(?:UD-)?(?:[IT]?Q\d|BF16|FP?16|FP?32|MXFP4|NVFP4)\w*", re.I)
# Roughly, the bits for each weight beyond the number in a quantisation's name, by its last part.
_EXTRA_BITS = {"XXS": 0.1, "XS": 0.3, "S": 0.6, "K": 0.8, "M": 0.85, "L": 0.95, "XL": 1.0}


def shard_names(name: str) -> list[str]:
    """The names of all of a model's files, in order, given any one of them."""
    match = _SHARD_NAME.fullmatch(name)
    if match is None:
        return [name]
    stem, count, suffix = match.groups()
    return [f"{stem}-{n:05}-of-{count}{suffix}" for n in range(1, int(count) + 1)] or [name]


def model_names(files: Iterable[str]) -> list[str]:
    """One name for each GGUF model: no drafter beside a model, and no split copy of a whole one."""
    names = _first_shards(files)
    names = [name for name in names if not _DRAFTER.search(name)] or names
    whole = {basename(name).lower() for name in names}
    return [name for name in names if _unsplit(name) not in whole]


def copies_of(model: str, files: Iterable[str]) -> list[str]:
    """A model, and the first shard of each split copy of it."""
    names = (name for name in _first_shards(files) if not _DRAFTER.search(name))
    return [model, *(name for name in names if _unsplit(name) == basename(model).lower())]


def matching(variant: str | None, files: list[str]) -> list[str]:
    """The models that a variant means, or with none those nearest to the default quantisation.

    It matches by quantisation, else by whole words of the name: Q4_K is not Q4_K_M, nor F16 BF16.
    A drafter matches only words that start as its name does.
    """
    models = model_names(files)
    if variant is None:
        least = min(map(_distance_from_default, models))
        return [name for name in models if _distance_from_default(name) == least]
    words = re.compile(rf"(?<![^\W_]){re.escape(shard_names(variant)[0])}(?!\w)", re.I)
    exact = [name for name in models if variant.upper() in (name.upper(), quantisation(name))]
    others = [
        name
        for name in _first_shards(files)
        if _DRAFTER.search(variant) or not _DRAFTER.search(name)
    ]
    return exact or list(filter(words.search, models)) or list(filter(words.search, others))


def projectors_for(
    model: str, files: list[str], is_at_hand: Callable[[str], bool] = bool
) -> list[str]:
    """The projector that a model's name suggests, or several that are equally likely."""
    return _likeliest(model, filter(is_projector, files), files, is_at_hand)


def heads_for(model: str, files: list[str], is_at_hand: Callable[[str], bool] = bool) -> list[str]:
    """The prediction head that a model's name suggests, or several that are equally likely."""
    heads = [] if _DRAFTER.search(model) else filter(is_head, _first_shards(files))
    return _likeliest(model, heads, files, is_at_hand)


def _likeliest(
    model: str, companions: Iterable[str], files: list[str], is_at_hand: Callable[[str], bool]
) -> list[str]:
    """Choose among the files that may accompany a model.

    Best is one with the model's name, then one whose name starts alike, then one with no name of
    its own, then any that is not named after another model. Among its quantisations, one that
    `is_at_hand` comes first, and then the nearest to the model's.
    """
    own, taken = _stem(model), set(map(_stem, model_names(files)))
    stems = {
        name: _stem(name)
        for name in sorted(companions)
        if _stem(name) == own or _stem(name) not in taken
    }

    def remoteness(stem: str) -> tuple[bool, bool, bool]:
        starts_alike = bool(stem and own) and (own.startswith(stem) or stem.startswith(own))
        return stem != own, not starts_alike, bool(stem)

    def preference(name: str) -> tuple[bool, bool, bool, float]:
        wanted, label = quantisation(model), quantisation(name)
        distance = abs(min(_bits(label), 17) - min(max(_bits(wanted), 8), 17))
        return not is_at_hand(name), dirname(name) != dirname(model), label != wanted, distance

    least = min(map(remoteness, stems.values()), default=None)
    likeliest = sorted({stem for stem in stems.values() if remoteness(stem) == least})
    return [min((n for n in stems if stems[n] == stem), key=preference) for stem in likeliest]


def is_projector(name: str) -> bool:
    """Whether a file's name is that of an `mmproj` file."""
    return bool(re.fullmatch(r"(?!\._).*mmproj.*\.gguf", basename(name), re.I))


def is_head(name: str) -> bool:
    """Whether a file's name is that of a prediction head or an assistant, as in `mtp-*.gguf`."""
    match = _DRAFTER.search(name)
    return bool(match and match[2].lower() == "mtp" and name.lower().endswith(".gguf"))


def _stem(name: str) -> str:
    """The words that a model's and its companion's names share, in lower case, each with a dash."""
    bare = _QUANTISATION.sub("", _unsplit(name) or basename(name)).lower()
    words = re.findall(r"[^\W_]+", bare)
    return "".join(f"{word}-" for word in words if word not in ("mmproj", "mtp", "model", "gguf"))


def quantisation(name: str) -> str:
    """The quantisation in a file's name, in upper case, or else an empty string."""
    return str(["", *_QUANTISATION.findall(name)][-1]).upper()


def choices(models: list[str]) -> list[str]:
    """The shortest variant that names each model."""
    labels = {name: quantisation(name) for name in models}
    uses = Counter(labels.values())
    return [label if label and uses[label] == 1 else name for name, label in labels.items()]


def _first_shards(files: Iterable[str]) -> list[str]:
    ggufs = [name for name in files if name.lower().endswith(".gguf")]
    return sorted({shard_names(name)[0] for name in ggufs if not _COMPANION.search(name)})


def _unsplit(name: str) -> str | None:
    """What a shard's model would be called as one file, in lower case and without its folder."""
    match = _SHARD_NAME.fullmatch(basename(name).lower())
    return match["stem"] + match["suffix"] if match else None


def _distance_from_default(name: str) -> tuple[float, str]:
    """Fewer bits count double, as they cost quality. The label itself settles a tie."""
    label = quantisation(name)
    surplus = _bits(label) - _bits(DEFAULT_QUANTISATION)
    return max(surplus, -2 * surplus), label


def _bits(label: str) -> float:
    if not (number := re.search(r"\d+", label)):
        return float("inf")
    saving = 0.2 if "IQ" in label else 0
    return int(number[0]) + _EXTRA_BITS.get(label.rpartition("_")[2], 0.55) - saving
