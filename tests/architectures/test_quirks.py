"""What popular downloads hold that their model's reference ignores, forces or spells otherwise."""

import json
import shutil
from dataclasses import replace

import gguf
import jinja2
import numpy as np
import pytest

import skainet
import tiny
from skainet.architectures import describe
from skainet.formats import open_checkpoint
from skainet.formats.gguf.repairs import repaired
from skainet.formats.gguf.writing import typed, write_gguf
from skainet.tensors import PackedTensor

STRAY = PackedTensor.from_array(np.zeros((2, 2)))
TEXT = "It's 12345 o'clock,\n\n  señor \N{SNOWMAN}!"


def with_reference(name, file="model.gguf"):
    return open_checkpoint(tiny.model(name, file)), *tiny.expected(name)


def rewritten(name, folder, **keys):
    """A tiny model's GGUF with other values for some tokenizer.ggml.* keys."""
    source = open_checkpoint(tiny.model(name, "model.gguf"))
    changes = typed({f"tokenizer.ggml.{key}": value for key, value in keys.items()})
    metadata = typed(source.config) | changes
    write_gguf(folder / "blob", metadata, dict(source.tensors), lambda n_bytes: None)
    return folder / "blob"


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("qwen3-yarn", "qwen3.rope.scaling.yarn_attn_factor", 0.878),
        ("qwen2", "qwen2.attention.sliding_window", 4),
        ("qwen3-moe", "qwen3moe.attention.sliding_window", 4),
        ("gemma3", "gemma3.attn_logit_softcapping", 1.0),
        ("gemma4", "gemma4.attn_logit_softcapping", 1.0),
    ],
)
def test_a_key_that_the_reference_ignores(name, key, value, error_of):
    checkpoint, ids, logits = with_reference(name)
    config = {**checkpoint.config, key: value}
    assert error_of(replace(checkpoint, config=config), ids, logits) < 0.01


def test_a_prediction_head_may_store_its_experts_otherwise(error_of):
    checkpoint, ids, logits = with_reference("qwen35-moe", "hf")
    tensors = {**checkpoint.tensors, "mtp.layers.0.mlp.experts.0.gate_proj.weight": STRAY}
    assert error_of(replace(checkpoint, tensors=tensors), ids, logits) < 0.01


@pytest.mark.parametrize(
    ("table", "body", "head"),
    [("text_config", "model.text_model.", ""), ("llm_config", "llm.model.", "llm.")],
)
def test_any_wrapper_around_the_text_model(table, body, head, error_of):
    checkpoint, ids, logits = with_reference("llama", "hf")
    tensors = {
        body + name.removeprefix("model.") if name.startswith("model.") else head + name: tensor
        for name, tensor in checkpoint.tensors.items()
    }
    tensors |= {"model.eyes.layers.0.mlp.up_proj.weight": STRAY, "image_newline": STRAY}
    wrapped = replace(checkpoint, config={table: checkpoint.config}, tensors=tensors)
    assert error_of(wrapped, ids, logits) < 0.01
    with pytest.raises(skainet.UnsupportedModelError, match=r"gate\.weight', which is not supp"):
        describe(replace(wrapped, tensors=tensors | {f"{body}gate.weight": STRAY}))


def test_ollamas_lfm2(error_of):
    checkpoint, ids, logits = with_reference("lfm2")
    names = "token_embd_norm", "output_norm"
    tensors = {name.replace(*names): tensor for name, tensor in checkpoint.tensors.items()}
    config = {**checkpoint.config, "lfm2.feed_forward_length": 12288}
    assert error_of(replace(checkpoint, config=config, tensors=tensors), ids, logits) < 0.01


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("llama3", {"pre": "default"}),
        ("lfm2", {"pre": "default"}),
        ("qwen2", {"pre": "default"}),
        ("gemma4", {"add_bos_token": False}),
    ],
)
def test_a_wrong_tokenizer_key_is_mended(name, keys, tmp_path):
    sound = skainet.load_tokenizer(tiny.model(name, "model.gguf"))
    mended = skainet.load_tokenizer(rewritten(name, tmp_path, **keys))
    assert mended.encode(TEXT) == sound.encode(TEXT)
    assert mended.vocabulary.pretokenizer == sound.vocabulary.pretokenizer


def test_an_early_gemma4_folder_gets_its_bos(tmp_path):
    folder = shutil.copytree(tiny.model("gemma4", "hf"), tmp_path / "hf")
    sound = skainet.load_tokenizer(folder).encode(TEXT)
    for name, key in {"tokenizer": "post_processor", "tokenizer_config": "add_bos_token"}.items():
        path = folder / f"{name}.json"
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {key: None}))
    assert skainet.load_tokenizer(folder).encode(TEXT) == sound


def test_ollamas_gemma4_types_its_bytes_as_text(tmp_path):
    sound = skainet.load_tokenizer(tiny.model("gemma4", "model.gguf"))
    types = np.int32(sound.vocabulary.token_types)
    types[types == gguf.TokenType.BYTE] = gguf.TokenType.NORMAL
    path = rewritten("gemma4", tmp_path, model="llama", pre="gemma4", token_type=types)
    mended = skainet.load_tokenizer(path)
    assert mended.encode(TEXT) == sound.encode(TEXT)
    assert mended.decode(sound.encode(TEXT)) == TEXT


@pytest.mark.parametrize(("name", "marker"), [("gemma2", "<start_of_turn>"), ("gemma4", "<|turn>")])
@pytest.mark.parametrize("thinks", [False, True])
def test_a_gemma_without_a_template_is_given_one_like_its_own(name, marker, thinks):
    def rendered(source):
        turns = zip(["user", "assistant", "user"], ["Hi. ", "Yes?", "Go on."], strict=True)
        return jinja2.Template(source, trim_blocks=True, lstrip_blocks=True).render(
            messages=[{"role": role, "content": text} for role, text in turns],
            add_generation_prompt=True,
            enable_thinking=thinks,
            bos_token="<bos>",
        )

    metadata = repaired({"general.architecture": name, "tokenizer.ggml.tokens": [marker]})
    own = (tiny.HERE / "templates" / f"{name}.jinja").read_text("utf-8")
    assert rendered(metadata["tokenizer.chat_template"]) == rendered(own)


def test_suppressed_tokens_are_never_written(tmp_path):
    folder = shutil.copytree(tiny.model("llama", "hf"), tmp_path / "hf")
    allowed = {20, 21}
    suppressed = [token for token in range(10_000) if token not in allowed]
    (folder / "generation_config.json").write_text(json.dumps({"suppress_tokens": suppressed}))
    for source in (folder, skainet.convert(folder, tmp_path / "m.gguf")):
        with skainet.load(source) as model:
            for options in ({"temperature": 0}, {"temperature": 5, "logit_bias": {30: 100}}):
                tokens = model.generate([5, 6], max_tokens=8, **options).tokens
                assert len(tokens) == 8 and set(tokens) <= allowed


@pytest.mark.parametrize("name", ["qwen2", "phi3"])
def test_the_scale_beside_a_matrix_is_applied(name, backend, error_of):
    checkpoint, ids, logits = with_reference(name)
    tensors = dict(checkpoint.tensors)
    for key, tensor in checkpoint.tensors.items():
        if key.startswith("blk.1.") and tensor.n_rows > 1:
            tensors[key] = tensor.adapted("times 4", lambda values: 4 * values)
            tensors[key.replace("weight", "scale")] = PackedTensor.from_array([0.25])
            tensors[key.replace("weight", "input_scale")] = PackedTensor.from_array([7.0])
    assert error_of(replace(checkpoint, tensors=tensors), ids, logits, backend) < 0.01


def test_matrices_that_need_a_transform_are_refused_by_name():
    checkpoint, _, _ = with_reference("qwen3")
    with pytest.raises(skainet.UnsupportedModelError, match="Hadamard"):
        describe(replace(checkpoint, config={**checkpoint.config, "prism.hadamard.version": 1}))
