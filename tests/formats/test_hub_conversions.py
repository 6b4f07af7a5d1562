"""owner/repo:Q4_0 on a repository of SafeTensors, and adapters from the hub."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from huggingface_hub import constants

import skainet
import tiny
from formats.mock_hub import REPO
from skainet.api.conversion import converting
from skainet_cli.server.models.catalog import Catalog
from tiny import adapters, heads, idefics3

NAME = f"{REPO}:Q8_0"


@pytest.fixture
def made(hub, monkeypatch):
    """The repository has a tiny model. Gives the list of the files that get converted."""
    hub.publish(tiny.model("llama", "hf"))
    paths, convert = [], converting.convert

    def recording(*arguments, **options):
        paths.append(convert(*arguments, **options))
        return paths[-1]

    monkeypatch.setattr(converting, "convert", recording)
    return paths


def listed():
    return [model.name for model in skainet.list_models()]


def test_a_name_is_converted_once_and_then_mapped_offline(hub, made, tmp_path):
    with skainet.load(f"hf.co/{REPO}:q4_k") as model:
        logits = model.logits([5, 6, 7])
    hub.n_requests = 0
    with skainet.load(f"{REPO}:Q4_K_M") as model:
        assert (model.logits([5, 6, 7]) == logits).all()
        assert model.plan.copied_weight_bytes < model.plan.mapped_weight_bytes / 100
    assert (len(made), hub.n_requests) == (1, 0)
    assert listed() == [REPO, f"{REPO}:Q4_K_M"]
    skainet.convert(REPO, tmp_path / "m.gguf", quantize="Q4_K_M")
    assert skainet.cached_path(f"{REPO}:Q4_K_M").read_bytes() == (tmp_path / "m.gguf").read_bytes()


def test_downloaded_safetensors_are_converted_offline(hub, made, monkeypatch):
    skainet.pull(REPO)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert skainet.pull(NAME).encoding == "Q8_0"


def test_looking_converts_nothing_but_serving_does(made):
    before = skainet.plan(NAME, context=64)
    assert skainet.inspect(NAME).format == "safetensors"
    assert skainet.load_tokenizer(NAME).encode("a")
    assert (made, skainet.cached_path(NAME)) == ([], None)
    assert Catalog([NAME], [], {}).entries[0].path == skainet.cached_path(NAME)
    after = skainet.plan(NAME, context=64)
    assert before.mapped_weight_bytes == pytest.approx(after.mapped_weight_bytes, rel=0.02)


def test_a_type_that_cannot_be_written_is_refused_before_the_download(hub, made):
    with pytest.raises(skainet.SourceError, match=r"IQ2_XXS.*Q4_K_M"):
        skainet.load(f"{REPO}:IQ2_XXS")
    assert hub.downloaded == []


def test_a_new_commit_is_converted_again_and_rm_takes_both(hub, made):
    first = skainet.pull(NAME)
    assert skainet.pull(NAME) == first
    hub.commit = "b" * 40
    second = skainet.pull(NAME)
    assert len(made) == 2
    assert skainet.cached_path(NAME) == second.path != first.path
    assert skainet.remove(NAME) == skainet.Removal((NAME,), first.nbytes + second.nbytes)
    assert listed() == [REPO]


def test_a_conversion_outlives_its_source(hub, made):
    path = skainet.pull(NAME).path
    assert skainet.remove(REPO).names == (REPO,)
    assert listed() == [NAME]
    hub.n_requests = 0
    skainet.load(NAME).close()
    assert hub.n_requests == 0
    assert skainet.remove(REPO).names == (NAME,)
    assert not path.exists()


def test_callers_at_once_convert_once_and_clear_what_a_killed_one_left(made):
    folder = skainet.pull(NAME).path.parent
    folder.rename(folder.with_name(".partial"))
    assert listed() == [REPO]
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(skainet.fingerprint, [NAME] * 3))) == 1
    assert len(made) == 2
    assert not folder.with_name(".partial").exists()


def test_a_projector_comes_along(hub):
    hub.publish(idefics3.model()[0])
    skainet.pull(NAME)
    assert skainet.plan(NAME).tower_bytes > 0


def test_a_prediction_head_comes_along(hub):
    hub.publish(heads.qwen("qwen35") / "hf")
    skainet.pull(NAME)
    assert skainet.plan(NAME).draft_bytes > 0


def test_an_adapter_is_downloaded_from_a_folder_of_a_repository(hub, tmp_path):
    base, published = tiny.model("llama", "hf"), tmp_path / "published"
    published.mkdir()
    width = tiny.definition("llama")["config"]["hidden_size"]
    adapters.write(published / "step-5", {"model.layers.0.self_attn.o_proj": (width, width)})
    shutil.copy(base / "config.json", published / "step-5" / "optimizer.pt")
    hub.publish(published)
    here = skainet.convert(base, tmp_path / "here.gguf", adapter=published / "step-5")
    there = skainet.convert(base, tmp_path / "there.gguf", adapter=f"{REPO}:step-5")
    assert here.read_bytes() == there.read_bytes()
    assert len(hub.downloaded) == 2
    with pytest.raises(skainet.SourceError, match=r"has no adapter_config\.json"):
        skainet.convert(base, tmp_path / "none.gguf", adapter=REPO)
