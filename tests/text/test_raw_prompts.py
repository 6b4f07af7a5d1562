import pytest

import skainet
import tiny
from skainet.formats.vocabulary import from_gguf, to_gguf
from skainet.text.infill import infill_end_ids, infill_prompt

CHATML = "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
CODER = "{{ messages }}<|fim_prefix|><|fim_suffix|><|fim_middle|><|file_sep|><|other|>"


def prompt_of(model, *args, **options):
    """The tokens that `generate` evaluates, but the first, for which there is no probability."""
    done = model.generate(*args, max_tokens=0, prompt_logprobs=0, **options)
    return model.tokenizer.decode([p.token for p in done.prompt_logprobs[1:]], special=True)


def forcing(model, spelling):
    return {"logit_bias": {model.tokenizer.control.ids[spelling]: 1000}, "max_tokens": 3}


def test_a_hand_written_template_works(real_model):
    done = real_model.generate(CHATML, temperature=0, max_tokens=7)
    assert done.text == "The capital of France is Paris."
    assert done.usage.prompt_tokens == len(real_model.tokenizer.encode(CHATML, special=True))


def test_control_tokens_count_in_a_prompt_but_not_in_a_text_to_score(replying):
    model, text = replying(CODER), "a<|other|>"
    assert model.generate(text).usage.prompt_tokens == 2
    assert model.generate_batch([text])[0].usage.prompt_tokens == 2
    assert model.generate(text, special=False).usage.prompt_tokens == len(text)
    assert len(model.score("a", ["<|other|>"])[0].tokens) == len("<|other|>")


def test_a_stop_string_may_spell_a_control_token(replying):
    model = replying(CODER)
    options = forcing(model, "<|other|>") | {"stop": "<|other|>"}
    for done in model.generate("a", **options), model.chat("a", **options):
        assert (done.text, len(done.tokens), done.finish_reason) == ("", 1, "stop")
    assert model.generate("a", special=False, **options).finish_reason == "length"


@pytest.mark.parametrize(("prefix", "suffix"), [("ab", "cd"), ("", "cd"), ("ab", "")])
def test_a_suffix_fills_in_the_middle(replying, prefix, suffix):
    expected = f"{prefix}<|fim_suffix|>{suffix}<|fim_middle|>"
    assert prompt_of(replying(CODER), prefix, suffix=suffix) == expected


def test_code_around_the_middle_stays_text(replying):
    code = "<|fim_middle|>"
    assert replying(CODER).generate(code, suffix=code).usage.prompt_tokens == 3 + 2 * len(code)


def test_the_next_file_ends_a_completion(replying):
    model = replying(CODER)
    done = model.generate("a", suffix="b", **forcing(model, "<|file_sep|>"))
    assert (done.tokens, done.finish_reason) == ([], "stop")


@pytest.mark.parametrize(
    "names", [("fim_pre", "fim_suf", "fim_mid"), ("prefix", "suffix", "middle")]
)
def test_a_gguf_may_name_the_markers(names):
    metadata = to_gguf(skainet.load_tokenizer(tiny.model("llama", "model.gguf")).vocabulary)
    for token, name in enumerate([*names, "fim_sep"], 10):
        metadata[f"tokenizer.ggml.{name}_token_id"] = token
    tokenizer = skainet.Tokenizer(from_gguf(metadata))
    assert infill_prompt(tokenizer, [50], "") == [tokenizer.bos_id, 10, 50, 11, 12]
    assert infill_end_ids(tokenizer.vocabulary) == {13}


def test_a_model_without_the_markers_says_so(replying):
    model = replying("qwen2")
    with pytest.raises(skainet.ArgumentError, match="no fill-in-the-middle tokens"):
        model.generate("a", suffix="b")
    assert model.generate("a", suffix="").text == "Hello"
