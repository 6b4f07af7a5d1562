"""`convert --adapter`, its report, `perplexity --against`, and the size that `plan` suggests."""

import json
import re
import shutil

import numpy as np
import pytest

import skainet
import tiny
from skainet.formats import open_checkpoint
from tiny import adapters, checkpoints, idefics3

BASE = tiny.model("llama", "hf")
WIDTH = tiny.definition("llama")["config"]["hidden_size"]
OUTPUT = "model.layers.0.self_attn.o_proj"
FITTING = {OUTPUT: (WIDTH, WIDTH)}
TEXT = "The river rose in the night, and by morning the lower road was gone. " * 6


@pytest.mark.parametrize("base", [BASE, BASE.with_name("model.gguf")])
def test_an_adapter_is_merged_with_its_template(skainet_command, base, tmp_path):
    a, b = adapters.write(tmp_path / "lora", FITTING).values()
    (tmp_path / "lora" / "chat_template.jinja").write_text("{{ messages[0].content }}!")
    out = tmp_path / "out.gguf"
    skainet_command("convert", base, out, "--adapter", tmp_path / "lora")
    expected = open_checkpoint(BASE).tensors[f"{OUTPUT}.weight"].decode() + 2 * b @ a
    merged = open_checkpoint(out).tensors["blk.0.attn_output.weight"]
    np.testing.assert_allclose(merged.decode(), expected, atol=1e-6)
    assert skainet.load_tokenizer(out).vocabulary.templates["default"].endswith("}}!")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["lora", "out.gguf"]


@pytest.mark.parametrize("base", [BASE, BASE.with_name("model.gguf")])
def test_a_new_token_needs_its_embeddings(base, tmp_path):
    lora, own = tmp_path / "lora", open_checkpoint(BASE).tensors
    tensors = adapters.write(lora, FITTING)
    n_vocab = own["model.embed_tokens.weight"].shape[0]
    shutil.copy(BASE / "tokenizer_config.json", lora)
    definition = json.loads((BASE / "tokenizer.json").read_bytes())
    token = {**definition["added_tokens"][0], "id": n_vocab, "content": "<new>", "special": False}
    definition["added_tokens"].append(token)
    (lora / "tokenizer.json").write_text(json.dumps(definition))
    with pytest.raises(skainet.ModelFileError, match="<new>"):
        skainet.convert(base, tmp_path / "out.gguf", adapter=lora)
    for name in {"model.embed_tokens.weight", "lm_head.weight"} & own.keys():
        tensors[f"base_model.model.{name}"] = np.resize(own[name].decode(), (n_vocab + 1, WIDTH))
    checkpoints.write_safetensors(tensors, lora / "adapter_model.safetensors")
    with skainet.load(skainet.convert(base, tmp_path / "out.gguf", adapter=lora)) as model:
        assert n_vocab in model.tokenizer.encode("a<new>")
        assert model.logits([5, n_vocab]).shape == (2, n_vocab + 1)


@pytest.mark.parametrize(
    ("shapes", "settings", "cause"),
    [
        ({OUTPUT: (WIDTH, 7)}, {}, "layers.0.self_attn.o_proj.weight has the shape"),
        ({OUTPUT.replace("0", "9"): (WIDTH, WIDTH)}, {}, "layers.9.self_attn.o_proj"),
        (FITTING, {"target_modules": ["o_proj"]}, "nothing for layers.1.self_attn.o_proj"),
        (FITTING, {"r": 3}, "rank 3"),
        (FITTING, {"lora_alpha": "much"}, "lora_alpha"),
        (FITTING, {"use_dora": True}, "lora_magnitude_vector"),
        (FITTING, {"peft_type": "IA3"}, "IA3"),
        (FITTING, {"init_lora_weights": "pissa"}, "pissa"),
        (FITTING, {"use_qalora": True}, "use_qalora"),
        (FITTING, {"layer_replication": [[0, 1]]}, "layer_replication"),
    ],
)
def test_an_adapter_is_refused_by_name(skainet_command, shapes, settings, cause, tmp_path):
    adapters.write(tmp_path / "lora", shapes, **settings)
    arguments = "convert", BASE, tmp_path / "out.gguf", "--adapter", tmp_path / "lora"
    assert cause in skainet_command(*arguments, status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["lora"]


def test_the_report_is_against_the_source_with_its_adapter(skainet_command, tmp_path):
    adapters.write(tmp_path / "lora", FITTING, lora_alpha=40)
    reports = {}
    for name in ("F32", "Q8_0", "Q4_0"):
        flags = "--adapter", tmp_path / "lora", "--quantize", name, "--json"
        result = skainet_command("convert", BASE, tmp_path / f"{name}.gguf", *flags)
        reports[name] = json.loads(result.stdout)
    exact, fine, coarse = reports.values()
    assert (exact["bits_per_weight"], exact["top_token_agreement"]) == (32, 1)
    assert exact["kl"] < 1e-6 < fine["kl"] < coarse["kl"] / 10
    assert 8.5 < fine["bits_per_weight"] < 9
    assert coarse["nbytes"] == (tmp_path / "Q4_0.gguf").stat().st_size


def test_the_report_names_a_projector(skainet_command, tmp_path):
    text = skainet_command("convert", idefics3.model()[0], tmp_path / "m.gguf").stdout
    assert re.search(r"(?s)32.00 bits a weight.*mmproj-m.gguf.*KL divergence.*100.0%", text)


def test_a_comparison_is_that_of_the_logits(skainet_command, tmp_path):
    small = skainet.convert(BASE, tmp_path / "m.gguf", quantize="Q4_0", calibration=False)
    arguments = "perplexity", small, "-", "--context=400", "--json"
    found = json.loads(skainet_command(*arguments, "--against", BASE, stdin=TEXT).stdout)
    with skainet.load(BASE, context=400) as source, skainet.load(small, context=400) as model:
        ids = source.tokenizer.encode(TEXT)[:-1]
        p, q = (np.exp(each.logits(ids).astype(float)) for each in (source, model))
        assert found["perplexity"] == pytest.approx(model.perplexity(TEXT).perplexity, rel=1e-4)
    p, q = p / p.sum(1, keepdims=True), q / q.sum(1, keepdims=True)
    assert found["tokens"] == len(ids) > 64
    assert found["kl"] == pytest.approx((p * np.log(p / q)).sum(1).mean(), rel=1e-3)
    assert found["top_token_agreement"] == np.mean(p.argmax(1) == q.argmax(1))


def test_different_vocabularies_are_not_compared(skainet_command):
    arguments = "perplexity", BASE, "-", "--against", tiny.model("qwen2", "hf")
    assert "different vocabularies" in skainet_command(*arguments, stdin=TEXT, status=1).stderr


def test_the_size_that_plan_suggests_fits(skainet_command, tmp_path):
    whole = skainet.plan(BASE, context=64)
    budget = whole.total_bytes - whole.weight_bytes // 2
    text = skainet_command("plan", BASE, "--context=64", "--budget", budget, status=1).stdout
    size = re.search(r"skainet convert .* --size (\S+)", text)[1]
    smaller = skainet.convert(BASE, tmp_path / "m.gguf", size=size)
    assert skainet.plan(smaller, context=64, budget=budget).fits
    hopeless = whole.total_bytes - whole.weight_bytes * 19 // 20
    assert skainet.plan(BASE, context=64, budget=hopeless).convert_size is None
