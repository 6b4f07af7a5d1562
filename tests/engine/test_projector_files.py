"""A GGUF and its mmproj file: converting, finding, naming and refusing one."""

import json
import shutil

import gguf
import pytest

import skainet
from formats import samples
from tiny import checkpoints, idefics3, towers

QUESTION = [towers.asking(towers.picture(40, 32), "What is it?")]


def answer(source, **options):
    with skainet.load(source, threads=1, **options) as model:
        return model.chat(QUESTION, temperature=0, max_tokens=2, logprobs=1).logprobs


def projector_of(name):
    return towers.converted(name).with_name("mmproj-m.gguf")


def test_smolvlm_answers_alike_from_both_formats_and_from_an_older_projector(tmp_path):
    expected = answer(idefics3.model()[0])
    path = skainet.convert(idefics3.model()[0], tmp_path / "m.gguf")
    found = answer(path)
    assert [each.token for each in found] == [each.token for each in expected]
    assert found[0].logprob == pytest.approx(expected[0].logprob, abs=0.01)

    reader = gguf.GGUFReader(tmp_path / "mmproj-m.gguf")
    keys = {key: field.contents() for key, field in reader.fields.items() if "clip." in key}
    swap = {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
    weights = {".".join(swap.get(p, p) for p in t.name.split(".")): t.data for t in reader.tensors}
    older = samples.write_gguf(tmp_path / "older.gguf", keys, weights, "clip")
    assert answer(path, projector=older) == found


def test_a_projector_elsewhere_is_named(tmp_path):
    alone = shutil.copy(towers.converted("gemma3"), tmp_path)
    with pytest.raises(skainet.ArgumentError, match=r"no vision tower.*--projector"):
        answer(alone)
    assert answer(alone, projector=projector_of("gemma3")) == answer(towers.converted("gemma3"))
    assert skainet.plan(alone).tower_bytes == 0
    assert skainet.plan(alone, projector=projector_of("gemma3")).tower_bytes > 0


@pytest.mark.parametrize(
    ("name", "other", "reason"),
    [
        ("qwen35", "gemma3", "it is for gemma3, not for qwen35"),
        ("qwen3-vl", "qwen3-vl-moe", "takes .*deepstack.1"),
        ("qwen35", "qwen3-vl", "96.*takes {'embeddings': 64}"),
    ],
)
def test_a_projector_that_does_not_fit_is_refused_at_load(name, other, reason):
    with pytest.raises(skainet.ModelFileError, match=f"mmproj-m.gguf does not fit.*{reason}"):
        skainet.load(towers.converted(name), projector=projector_of(other))


def test_a_damaged_projector_beside_a_model_costs_only_its_pictures(tmp_path):
    path = shutil.copy(towers.converted("gemma3"), tmp_path)
    (tmp_path / "mmproj-m.gguf").write_bytes(projector_of("gemma3").read_bytes()[:9000])
    with skainet.load(path, threads=1) as model:
        assert model.chat("Hi", max_tokens=1, ignore_eos=True).tokens
        assert not model.has_vision
        with pytest.raises(skainet.ModelFileError, match=r"mmproj-m\.gguf"):
            model.chat(QUESTION)


def test_text_does_not_depend_on_the_projector_beside_it(tmp_path):
    path = shutil.copy(towers.converted("gemma3"), tmp_path)
    shutil.copy(projector_of("gemma3"), tmp_path)
    with skainet.load(path, threads=1) as model:
        (tmp_path / "mmproj-m.gguf").write_bytes(b"")
        assert model.chat("Hi", max_tokens=1, ignore_eos=True).tokens


def test_more_rows_than_a_usual_step_can_see_each_other(tmp_path):
    folder = shutil.copytree(towers.model("gemma4-large")[0], tmp_path / "m")
    settings = towers.GEMMA4.images | {"max_soft_tokens": 560}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    found = []
    for source in (folder, skainet.convert(folder, tmp_path / "m.gguf")):
        with skainet.load(source, threads=1, context=640) as model:
            done = model.chat(QUESTION, temperature=0, max_tokens=1, logprobs=1, ignore_eos=True)
        assert done.usage.prompt_tokens > 540
        found.append(done.logprobs[0].logprob)
    assert found[0] == pytest.approx(found[1], abs=0.01)


def test_convert_replaces_only_its_own_projector(tmp_path):
    source, out = towers.model("gemma3")[0], tmp_path / "m.gguf"
    foreign = shutil.copy(projector_of("qwen35"), tmp_path)
    with pytest.raises(skainet.ArgumentError, match=r"mmproj-m\.gguf exists"):
        skainet.convert(source, out)
    assert [str(path) for path in tmp_path.iterdir()] == [foreign]
    skainet.convert(source, out, quantize="Q8_0", overwrite=True)
    skainet.convert(source, out)
    assert answer(out) == answer(towers.converted("gemma3"))


def test_a_gguf_is_converted_with_its_projector(tmp_path):
    skainet.convert(
        towers.converted("gemma3"), tmp_path / "small.gguf", quantize="Q4_0", calibration=False
    )
    tensors = gguf.GGUFReader(tmp_path / "mmproj-small.gguf").tensors
    assert {tensor.tensor_type.name for tensor in tensors} == {"F32", "Q8_0"}


def test_a_model_whose_tower_was_taken_out_is_converted_for_text(tmp_path, caplog):
    folder = shutil.copytree(towers.model("qwen35")[0], tmp_path / "hf")
    weights = checkpoints.write("seeing qwen35", towers.case("qwen35"), folder).weights
    kept = {name: values for name, values in weights.items() if "visual" not in name}
    checkpoints.write_safetensors(kept, folder / "model.safetensors")
    skainet.convert(folder, tmp_path / "m.gguf")
    assert [path.name for path in tmp_path.glob("*.gguf")] == ["m.gguf"]
    assert "only text" in caplog.text
