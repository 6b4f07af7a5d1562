"""Each family that sees, against what transformers made of the same pictures."""

import shutil

import gguf
import numpy as np
import pytest

import skainet
from skainet.architectures.vision.loading import describe_tower
from skainet.formats import open_checkpoint
from tiny import checkpoints, towers

GREEDY = {"temperature": 0, "ignore_eos": True}
LOGPROBS = {**GREEDY, "max_tokens": towers.N_ANSWER_TOKENS, "logprobs": 64}


def error_of(source, name, **options):
    """The RMS error of the best logits along the answer, relative to transformers' logits."""
    reference = towers.model(name)[1]
    with skainet.load(source, threads=1, **options) as model:
        assert model.apply_chat_template(towers.conversation()) == reference["ids"].tolist()
        answer = model.chat(towers.conversation(), **LOGPROBS)
    errors = []
    for step, logits in zip(answer.logprobs, np.float32(reference["outputs"]), strict=True):
        differences = [each.logprob - logits[each.token] for each in step.top]
        errors.append(np.std(differences) / np.sqrt(np.mean(logits**2)))
        if step.token != logits.argmax():  # from here on the answers differ
            break
    return max(errors)


@pytest.mark.parametrize("name", towers.MODELS)
def test_pixels_are_those_of_transformers(name):
    folder, reference = towers.model(name)
    vision = describe_tower(open_checkpoint(folder)).vision
    parts = [part for message in towers.conversation()[::2] for part in message["content"]]
    tiles = [tile for part in parts if "image" in part for tile in vision.preprocess(part["image"])]
    sums = sum(towers.pixel_sums(tile["patches"]) for tile in tiles)
    np.testing.assert_allclose(sums, reference["pixels"], rtol=1e-6)


@pytest.mark.parametrize("name", towers.MODELS)
def test_both_formats_give_the_logits_of_transformers(name):
    assert error_of(towers.model(name)[0], name) < 0.003
    assert error_of(towers.converted(name), name) < 0.003


@pytest.mark.parametrize("name", ["qwen3-vl", "gemma4-small"])
def test_the_reference_backend_agrees(name):
    assert error_of(towers.model(name)[0], name, backend="scalar") < 0.003


@pytest.mark.parametrize("name", ["qwen3-vl", "gemma3", "gemma4-unified"])
def test_a_tower_is_quantised_with_its_model(name, tmp_path):
    skainet.convert(towers.model(name)[0], tmp_path / "m.gguf", quantize="Q8_0")
    tensors = gguf.GGUFReader(tmp_path / "mmproj-m.gguf").tensors
    assert {tensor.tensor_type.name for tensor in tensors} == {"F32", "Q8_0"}
    assert (
        0.001 < error_of(towers.converted(name), name, projector=tmp_path / "mmproj-m.gguf") < 0.1
    )


def test_experts_are_read_as_qwen3_vl_was_published(tmp_path):
    folder = shutil.copytree(towers.model("qwen3-vl-moe")[0], tmp_path / "m")
    tensors = open_checkpoint(towers.model("qwen3-vl-moe")[0]).tensors
    weights = {name: tensor.decode() for name, tensor in tensors.items()}
    weights |= {name: weights[name].swapaxes(1, 2) for name in weights if ".experts." in name}
    checkpoints.write_safetensors(weights, folder / "model.safetensors")
    assert error_of(folder, "qwen3-vl-moe") < 0.003


def test_infinite_bounds_clamp_nothing(tmp_path):
    folder = shutil.copytree(towers.model("gemma4-small")[0], tmp_path / "m")
    weights = checkpoints.write("seeing gemma4-small", towers.case("gemma4-small"), folder).weights
    bounds = [name for name in weights if name.endswith(("_min", "_max"))]
    answers = []
    for kept in (
        weights | {name: weights[name] * np.inf for name in bounds},
        {name: values for name, values in weights.items() if name not in bounds},
    ):
        checkpoints.write_safetensors(kept, folder / "model.safetensors", "F16")
        with skainet.load(folder, threads=1) as model:
            answers.append(model.chat(towers.conversation(), **LOGPROBS).logprobs)
    assert answers[0] == answers[1]


@pytest.mark.parametrize("name", ["qwen3-vl", "qwen35", "gemma3", "gemma4-large"])
def test_answers_are_the_same_alone_batched_cached_and_drafted(name, fixed_costs):
    folder, options = towers.model(name)[0], {**GREEDY, "max_tokens": 20, "logprobs": 2}
    first = towers.conversation()
    chats = [first, first[:1], [towers.asking("And", towers.picture(40, 32))], "No picture."]

    def answers(completions):
        return [completion.logprobs for completion in completions]

    with skainet.load(folder, threads=1) as model:
        alone = []
        for chat in chats:
            model.clear_cache()
            alone.append(model.chat(chat, speculate=False, **options))
        model.clear_cache()
        assert answers(model.chat_batch(chats, **options)) == answers(alone)
        cached = model.chat(first, **options)
        assert cached.usage.cached_tokens > 0
        assert cached.logprobs == alone[0].logprobs
    with skainet.load(folder, threads=1, draft=folder) as model:
        drafted = model.chat(first, **options)
        assert drafted.usage.draft_tokens > 0
        assert drafted.logprobs == alone[0].logprobs
