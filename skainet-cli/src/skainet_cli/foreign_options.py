"""Other programs' options of generation, as the server and batch jobs both read them."""

from collections.abc import Mapping

SYNONYMS = {
    "max_new_tokens": "max_tokens",
    "n_predict": "max_tokens",
    "num_predict": "max_tokens",
    "max_output_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "random_seed": "seed",
    "repeat_penalty": "repetition_penalty",
    "stop_sequences": "stop",
    "guided_json": "json_schema",
    "guided_regex": "regex",
}
"""Their names for options that we have."""

NEUTRAL_VALUES: Mapping[str, object] = {
    "typical_p": 1,
    "tfs_z": 1,
    "top_n_sigma": -1,
    "length_penalty": 1,
    "best_of": 1,
    "n": 1,
    **dict.fromkeys(("mirostat", "mirostat_mode", "top_a", "dynatemp_range", "min_tokens")),
    **dict.fromkeys(("dry_multiplier", "xtc_probability", "no_repeat_ngram_size")),
    **dict.fromkeys(("grammar", "guided_grammar", "guided_choice", "structured_outputs")),
    **dict.fromkeys(("bad_words", "stop_token_ids", "allowed_token_ids", "use_beam_search")),
}
"""Options that we lack, each with the value at which it does not change the answer."""


def changes_answer(value: object, neutral: object) -> bool:
    """Whether an option that we lack is in use. Zero or empty is off, unless True is neutral."""
    return value != neutral and (bool(value) or neutral is True)
