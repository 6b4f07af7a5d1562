"""Merged adapters give what peft gives, whether the base is SafeTensors or a GGUF."""

import pytest

import tiny
from skainet.adapters.files import open_adapter
from skainet.adapters.merging import merged
from skainet.formats import open_checkpoint
from tiny import adapters, checkpoints, variants

pytestmark = pytest.mark.filterwarnings("ignore")  # peft's advice
LINEAR = {"target_modules": "all-linear"}
ATTENTION = {"target_modules": ["q_proj", "k_proj", "v_proj"]}
TABLE = {"target_modules": ["embed_tokens", "q_proj"]}
EXPERTS = ATTENTION | {"target_parameters": ["experts.down_proj", "experts.gate_up_proj"]}
PATTERNS = {"rank_pattern": {"k_proj": 2}, "alpha_pattern": {r"1\.mlp\..*": 20, "up_proj": 1}}
CASES = {
    "patterns": ("llama with gelu", LINEAR | PATTERNS),
    "rsLoRA": ("mistral", ATTENTION | {"use_rslora": True, "layers_to_transform": [0]}),
    "DoRA": ("llama with biases", LINEAR | {"use_dora": True}),
    "fan_in_fan_out": ("llama with gelu", ATTENTION | {"fan_in_fan_out": True}),
    "biases": ("llama with biases", ATTENTION | {"bias": "all", "lora_bias": True}),
    "tied table": ("gemma2", TABLE),
    "tied table, DoRA": ("gemma3", TABLE | {"use_dora": True}),
    "tied head": ("lfm2", {"target_modules": ["lm_head", "in_proj"]}),
    "kept tied": ("gemma3", TABLE | {"ensure_weight_tying": True}),
    "copies": ("gemma3", ATTENTION | {"modules_to_save": ["embed_tokens", "input_layernorm"]}),
    "tied copies": (
        "gemma3",
        ATTENTION | {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ),
    "more tokens": ("llama with gelu", TABLE | {"n_vocab": 100, "modules_to_save": ["lm_head"]}),
    "more tokens, tied": ("gemma2 with its own scale", TABLE | {"n_vocab": 100}),
    "fused": ("phi3", LINEAR),
    "value heads": ("qwen3.5 experts", LINEAR),
    "experts": ("qwen3-moe", EXPERTS | {"rank_pattern": {"experts.down_proj": 2}}),
    "mixtral": ("mixtral", EXPERTS),
    "stacked experts": ("gemma4 with experts and K = V", EXPERTS),
    "alternating experts": ("gpt-oss", EXPERTS),
    "split at load": ("granite with a shared expert", LINEAR),
    "renamed at load": ("nemotron-h", {"target_modules": ["in_proj", "up_proj", "q_proj"]}),
    "wrapped": ("multimodal idefics3", {"target_modules": r".*text_model.*_proj"}),
    "encoder": ("bert with a head", {"target_modules": ["query", "word_embeddings"]}),
}


@pytest.mark.parametrize(("name", "settings"), CASES.values(), ids=CASES)
def test_a_merged_model_matches_peft(name, settings, tmp_path, error_of, as_gguf):
    if name in tiny.MODELS:
        folder, auto_class = tiny.model(name, "hf"), "AutoModelForCausalLM"
    else:
        folder, auto_class = tmp_path, variants.CASES[name].auto_class
        checkpoints.write(name, variants.CASES[name], folder)
    auto_class = "AutoModel" if "bert" in name else auto_class
    ids = variants.IDS[:16]
    expected = adapters.train(folder, tmp_path / "lora", ids, auto_class, **settings)
    base, adapter = open_checkpoint(folder), open_adapter(tmp_path / "lora")
    if "n_vocab" not in settings:
        assert error_of(base, ids, expected) > 3e-3
    for checkpoint in (base, as_gguf(base)):
        with (tmp_path / checkpoint.format).open("w+b") as scratch:
            model = as_gguf(merged(checkpoint, adapter, scratch, exact=False))
            assert error_of(model, ids, expected) < 2e-3, checkpoint.format
