"""The files that come along with a model from the hub: prediction heads and projectors."""

import pytest

import skainet
import tiny
from formats.mock_hub import REPO, disconnect
from skainet.formats import open_checkpoint
from tiny import heads, towers


@pytest.fixture
def head_hub(hub):
    """Two quantisations of a model, and two of its assistant."""
    split = heads.assistant("assistant") / "split"
    for label, model in [("Q4_K_M", "gemma4"), ("Q8_0", "gemma3")]:  # equal files share a blob
        hub.files[f"m-{label}.gguf"] = tiny.model(model, "model.gguf").read_bytes()
    for label in ("Q8_0", "BF16"):
        hub.files[f"MTP/m-MTP-{label}.gguf"] = (split / "mtp-model.gguf").read_bytes()
    return hub


def test_pull_takes_one_head_along_which_goes_with_the_last_model(head_hub):
    folder = skainet.pull(f"{REPO}:Q4_K_M").path.parent
    skainet.pull(f"{REPO}:Q8_0")
    assert head_hub.downloaded == ["m-Q4_K_M.gguf", "MTP/m-MTP-Q8_0.gguf", "m-Q8_0.gguf"]
    assert [model.name for model in skainet.list_models()] == [f"{REPO}:Q4_K_M", f"{REPO}:Q8_0"]
    skainet.remove(f"{REPO}:Q8_0")
    assert (folder / "MTP/m-MTP-Q8_0.gguf").exists()
    skainet.remove(f"{REPO}:Q4_K_M")
    assert not folder.exists()


@pytest.mark.parametrize(("draft", "n_files"), [(None, 2), (False, 1)])
def test_load_takes_a_head_along_unless_it_is_turned_off(head_hub, native, draft, n_files):
    skainet.load(f"{REPO}:Q4_K_M", draft=draft).close()
    assert len(head_hub.downloaded) == n_files
    assert (skainet.plan(f"{REPO}:Q4_K_M").draft_bytes > 0) == (draft is None)


def test_a_head_that_cannot_be_downloaded_leaves_a_whole_model(head_hub, caplog):
    head_hub.cut.add("MTP/m-MTP-Q8_0.gguf")
    path = skainet.pull(f"{REPO}:Q8_0").path
    assert "no prediction head" in caplog.text
    n_requests = head_hub.n_requests
    assert (open_checkpoint(f"{REPO}:Q8_0").path, head_hub.n_requests) == (path, n_requests)


def test_an_assistant_in_a_repository_of_its_own_is_pulled_but_not_listed(hub):
    hub.publish(heads.assistant("assistant") / "hf")
    assert skainet.pull(REPO).task == "draft"
    assert skainet.list_models() == []


@pytest.fixture
def seeing_hub(hub):
    path = towers.converted("gemma3")
    hub.files |= dict.fromkeys(["Q8_0/m-Q8_0.gguf", "m-Q4_K_M.gguf"], path.read_bytes())
    projector = path.with_name("mmproj-m.gguf").read_bytes()
    hub.files |= dict.fromkeys(["mmproj-F16.gguf", "mmproj-F32.gguf"], projector)
    return hub


def ask_about_a_picture(model):
    return model.chat([towers.asking(towers.picture(9, 9))], max_tokens=1).usage.prompt_tokens


def test_a_projector_is_downloaded_for_the_first_picture(seeing_hub):
    with skainet.load(f"{REPO}:Q8_0", threads=1) as model:
        model.chat("Hi", max_tokens=1)
        assert model.has_vision
        assert model.plan.tower_bytes == 0
        assert seeing_hub.downloaded == ["Q8_0/m-Q8_0.gguf"]
        assert ask_about_a_picture(model) > 16
        assert model.has_vision
    assert seeing_hub.downloaded == ["Q8_0/m-Q8_0.gguf", "mmproj-F16.gguf"]


def test_a_listing_notices_a_projector_outside_the_models_folder(seeing_hub):
    snapshot = skainet.pull(f"{REPO}:Q8_0").path.parent.parent
    assert skainet.list_models()[0].has_vision
    (snapshot / "mmproj-F16.gguf").write_bytes(b"damaged")
    assert not skainet.list_models()[0].has_vision


def test_a_projector_is_pulled_once_and_removed_with_the_last_model(seeing_hub):
    first, second = (skainet.pull(f"{REPO}:{choice}") for choice in ("Q4_K_M", "Q8_0"))
    assert seeing_hub.downloaded.count("mmproj-F16.gguf") == 1
    disconnect(seeing_hub)
    skainet.remove(second.name)
    with skainet.load(first.name, threads=1) as model:
        assert ask_about_a_picture(model) > 16
    skainet.remove(first.name)
    assert not first.path.with_name("mmproj-F16.gguf").exists()


def test_a_model_cached_without_its_image_settings_opens_and_then_fetches_them(hub):
    folder = towers.model("gemma4-small")[0]
    hub.publish(folder)
    (open_checkpoint(REPO).path / "preprocessor_config.json").unlink()
    n_requests = hub.n_requests
    with skainet.load(REPO, threads=1) as model, skainet.load(folder, threads=1) as local:
        assert model.plan
        assert hub.n_requests == n_requests
        assert ask_about_a_picture(model) == ask_about_a_picture(local)
