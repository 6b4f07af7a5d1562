import json
import shutil
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import constants

import skainet
from formats import samples
from formats.mock_hub import REPO, disconnect
from skainet.formats import open_checkpoint, open_vocabulary

SMALL_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json"]
LAST_SHARD = "model-00003-of-00003.safetensors"
GGUFS = [
    "m-Q4_K.gguf",
    "m-Q4_K_M.gguf",
    "m-UD-Q4_K_M.gguf",
    "m.bf16.gguf",
    "m.f16.gguf",
    "mmproj-F16.gguf",
    "base-Q8_0.gguf",
    "chat-Q8_0.gguf",
]


@pytest.fixture
def folder_hub(hub, tmp_path):
    hub.publish(samples.write_folder(tmp_path / "published", shards=3))
    hub.files |= dict.fromkeys(["README.md", "consolidated.safetensors", "onnx/config.json"], b"x")
    return hub


@pytest.fixture
def gguf_hub(hub, tmp_path):
    (tmp_path / "published" / "Q6_K").mkdir(parents=True)
    samples.write_split_gguf(tmp_path / "published" / "Q6_K" / "m-Q6_K.gguf")
    hub.publish(tmp_path / "published")
    hub.files |= dict.fromkeys(GGUFS, samples.write_gguf(tmp_path / "m.gguf").read_bytes())
    return hub


def test_a_model_is_called_by_its_id_rather_than_its_commit(folder_hub, tmp_path):
    assert open_checkpoint(REPO).name == REPO
    assert open_checkpoint(tmp_path / "published").name == "published"


def test_weights_that_cannot_be_read_are_not_downloaded(folder_hub):
    folder_hub.files["config.json"] = b'{"quantization_config": {"quant_method": "gptq"}}'
    with pytest.raises(skainet.UnsupportedModelError, match="gptq"):
        open_checkpoint(REPO)
    assert sorted(folder_hub.downloaded) == SMALL_FILES


def test_an_embedders_stages_are_downloaded(folder_hub):
    stage = {"modules.json": b"[]", "2_Dense/config.json": b"{}"}
    folder_hub.files |= stage | {"2_Dense/model.safetensors": folder_hub.files[LAST_SHARD]}
    checkpoint = open_checkpoint(REPO)
    assert stage.keys() <= checkpoint.side_files.keys()
    assert any(name.startswith("2_Dense/") for name in checkpoint.tensors)


def test_an_older_download_gets_its_prompts_or_else_opens_without(folder_hub):
    name = "config_sentence_transformers.json"
    folder_hub.files[name] = b"{}"
    (open_checkpoint(REPO).path / name).unlink()
    (open_checkpoint(REPO).path / name).unlink()  # so it was fetched again
    disconnect(folder_hub)
    assert name not in open_checkpoint(REPO).side_files


def test_only_the_needed_files_are_downloaded_and_only_once(folder_hub, tmp_path, capfd):
    assert len(open_checkpoint(REPO).tensors) == len(samples.WEIGHTS)
    published = [path.name for path in (tmp_path / "published").iterdir()]
    assert sorted(folder_hub.downloaded) == sorted(published)
    n_requests = folder_hub.n_requests
    assert list(open_checkpoint(REPO).read_vocabulary().tokens) == samples.TOKENS
    assert folder_hub.n_requests == n_requests
    assert capfd.readouterr() == ("", "")


def test_a_terminal_is_shown_progress(gguf_hub, monkeypatch):
    monkeypatch.setattr(sys, "stderr", samples.Terminal())
    open_checkpoint(f"{REPO}:Q4_K_M")
    assert "100%" in sys.stderr.getvalue()


def test_a_tokenizer_comes_without_the_weights_which_can_follow(folder_hub):
    assert list(open_vocabulary(REPO).tokens) == samples.TOKENS
    assert sorted(folder_hub.downloaded) == SMALL_FILES
    assert open_checkpoint(REPO).tensors


def test_the_tokenizer_of_a_split_gguf_needs_only_its_first_shard(gguf_hub):
    assert list(open_vocabulary(f"{REPO}:Q6_K").tokens) == samples.TOKENS
    assert gguf_hub.downloaded == ["Q6_K/m-Q6_K-00001-of-00003.gguf"]


@pytest.mark.parametrize(
    ("variant", "name"),
    [
        ("Q4_K_M", "m-Q4_K_M.gguf"),
        ("q4_k", "m-Q4_K.gguf"),
        ("UD-Q4_K_M", "m-UD-Q4_K_M.gguf"),
        ("F16", "m.f16.gguf"),
        ("chat-Q8_0.gguf", "chat-Q8_0.gguf"),
        ("base", "base-Q8_0.gguf"),
    ],
)
def test_a_variant_picks_one_gguf(gguf_hub, variant, name):
    assert open_checkpoint(f"{REPO}:{variant}").path.name == name


def test_all_shards_of_a_gguf_are_downloaded(gguf_hub):
    assert len(open_checkpoint(f"{REPO}:Q6_K").tensors) == len(samples.WEIGHTS)
    assert len(gguf_hub.downloaded) == 3


@pytest.mark.parametrize(
    ("suffix", "message"),
    [
        ("/Q4_K_M.gguf", "no GGUF file for .* Q6_K, base-Q8_0.gguf, chat-Q8_0.gguf, Q4_K, Q4_K_M"),
        ("@v9", "no branch, tag or commit 'v9'"),
        (":Q2_K", "no GGUF file for 'Q2_K'; .* Q4_K_M"),
        (":Q8_0", "several GGUF files for 'Q8_0'; .*: base-Q8_0.gguf, chat-Q8_0.gguf.$"),
    ],
)
def test_an_unclear_variant_lists_the_choices(gguf_hub, suffix, message):
    with pytest.raises(skainet.SourceError, match=message):
        open_checkpoint(REPO + suffix)
    assert not gguf_hub.downloaded


def test_the_only_gguf_needs_no_variant(gguf_hub):
    gguf_hub.files = {"m.gguf": gguf_hub.files[GGUFS[0]]}
    assert open_checkpoint(REPO).format == "gguf"


def test_a_repository_without_the_wanted_format(folder_hub):
    with pytest.raises(skainet.SourceError, match="no GGUF files; name it without :chat"):
        open_checkpoint(f"{REPO}:chat")
    folder_hub.files = {"pytorch_model.bin": b"x"}
    folder_hub.commit = "b" * 40
    with pytest.raises(skainet.SourceError, match=r"neither model\.safetensors nor a GGUF"):
        open_checkpoint(REPO)


def test_an_interrupted_download_is_never_taken_for_a_model(folder_hub):
    folder_hub.cut = {LAST_SHARD}
    for _ in range(2):
        with pytest.raises(skainet.SourceError, match=f"{LAST_SHARD} .* was interrupted"):
            open_checkpoint(REPO)
    folder_hub.cut, folder_hub.downloaded = set(), []
    assert len(open_checkpoint(REPO).tensors) == len(samples.WEIGHTS)
    assert folder_hub.downloaded == [LAST_SHARD]


def test_an_unknown_repository_may_be_a_mistyped_folder(hub):
    with pytest.raises(skainet.SourceError, match=r"not exist as a local path.*not found.*hub"):
        open_checkpoint("models/smol")


@pytest.mark.parametrize(
    "source", ["models/m.gguf", "out/m.bin", "./a/b", "a/b/c", "smol", Path("owner/model")]
)
def test_a_mistyped_path_never_reaches_the_hub(hub, source):
    with pytest.raises(skainet.SourceError, match="does not exist: no such file"):
        open_checkpoint(source)
    assert hub.n_requests == 0


def test_a_local_folder_comes_before_the_hub(hub, tmp_path):
    samples.write_folder(tmp_path / REPO)
    assert open_checkpoint(REPO).path == tmp_path / REPO


def test_a_gated_repository(folder_hub):
    folder_hub.gated = True
    with pytest.raises(skainet.SourceError, match=r"gated.*accept its terms.*hf auth login"):
        open_checkpoint(REPO)


def test_without_a_network_only_what_is_cached_opens(gguf_hub):
    open_checkpoint(f"{REPO}:Q4_K_M")
    disconnect(gguf_hub)
    assert open_checkpoint(f"{REPO}:Q4_K_M").tensors
    with pytest.raises(skainet.SourceError, match=r"not fully cached.*cannot be reached"):
        open_checkpoint(f"{REPO}:Q6_K")


def test_offline_mode_makes_no_request(folder_hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(skainet.SourceError, match="HF_HUB_OFFLINE"):
        open_checkpoint(REPO)
    assert folder_hub.n_requests == 0


def test_the_downloads_of_other_clients_serve_offline(gguf_hub):
    huggingface_hub.hf_hub_download(REPO, "m-Q4_K_M.gguf", revision=gguf_hub.commit)
    disconnect(gguf_hub)
    assert open_checkpoint(f"{REPO}:Q4_K_M").tensors


def test_an_older_commit_serves_offline_and_the_cache_stays_valid(gguf_hub):
    open_checkpoint(f"{REPO}:Q4_K_M")
    gguf_hub.commit = "b" * 40
    newer = open_checkpoint(f"{REPO}:Q6_K").path
    disconnect(gguf_hub)
    assert open_checkpoint(f"{REPO}:Q4_K_M").tensors
    name = f"Q6_K/{newer.name}"
    assert huggingface_hub.hf_hub_download(REPO, name, local_files_only=True) == str(newer)
    assert not huggingface_hub.scan_cache_dir(constants.HF_HUB_CACHE).warnings


def test_a_cache_that_cannot_be_written(folder_hub, tmp_path):
    (tmp_path / "cache").write_text("a file where the folder should be")
    with pytest.raises(skainet.SourceError, match="cannot be saved in the cache"):
        open_checkpoint(REPO)


def test_only_the_first_definition_of_a_tokenizer_is_downloaded(folder_hub):
    folder_hub.files |= dict.fromkeys(["tokenizer.model", "vocab.txt"], b"x")
    open_vocabulary(REPO)
    assert sorted(folder_hub.downloaded) == SMALL_FILES


def test_an_older_definition_of_a_tokenizer_will_do(hub):
    hub.files["vocab.txt"] = b"[PAD]\n[UNK]\n[CLS]\n[SEP]\nhi\n"
    assert skainet.load_tokenizer(REPO).encode("hi") == [2, 4, 3]


@pytest.mark.parametrize(
    "spelling",
    [
        REPO,
        f"hf.co/{REPO}:latest",
        f"hf.co/{REPO}:q4_k_m",
        f"{REPO}@main",
        f"{REPO}/m-Q4_K_M.gguf",
        f"https://huggingface.co/{REPO}/tree/main/",
        f"https://huggingface.co/{REPO}/resolve/main/m-Q4_K_M.gguf?download=true",
    ],
)
def test_each_spelling_pulls_opens_and_removes_one_model(gguf_hub, spelling):
    assert skainet.cached_path(spelling) is None
    pulled = skainet.pull(spelling)
    assert (pulled.name, gguf_hub.downloaded) == (f"{REPO}:Q4_K_M", ["m-Q4_K_M.gguf"])
    disconnect(gguf_hub)
    assert open_checkpoint(spelling).path == skainet.cached_path(spelling) == pulled.path
    assert skainet.remove(spelling).names == (pulled.name,)


@pytest.mark.parametrize("revision", ["v1.0", "refs/pr/3", "c" * 40])
def test_a_revision_is_a_model_of_its_own(gguf_hub, revision):
    gguf_hub.revisions = {revision: "c" * 40}
    other = skainet.pull(f"{REPO}@{revision}/m-Q4_K_M.gguf")
    assert (other.name, other.path.parent.name) == (f"{REPO}@{revision}:Q4_K_M", "c" * 40)
    assert skainet.cached_path(f"{REPO}:Q4_K_M") is None
    main = skainet.pull(f"{REPO}:Q4_K_M")
    disconnect(gguf_hub)
    assert [open_checkpoint(name).path for name in names()] == [main.path, other.path]
    assert skainet.remove(f"{REPO}@{revision}").names == (other.name,)
    assert skainet.list_models() == [main]


@pytest.mark.parametrize(
    ("published", "chosen"),
    [
        ("Q8_0 UD-Q4_K_M Q4_K_M Q4_K_S", "Q4_K_M"),
        ("Q8_0 UD-Q4_K_M Q4_K_S", "UD-Q4_K_M"),
        ("Q3_K_M Q5_K_M Q8_0", "Q5_K_M"),
        ("IQ4_XS Q4_0 Q6_K", "Q4_0"),
        ("F16 Q2_K Q8_0", "Q8_0"),
    ],
)
def test_the_default_is_q4_k_m_or_the_nearest_and_is_announced(gguf_hub, caplog, published, chosen):
    gguf_hub.files = {f"m-{each}.gguf": gguf_hub.files[GGUFS[0]] for each in published.split()}
    assert open_checkpoint(REPO).path.name == f"m-{chosen}.gguf"
    assert f"Using {chosen} of {REPO}" in caplog.text


def test_a_drafter_is_taken_only_by_its_name(gguf_hub):
    drafters = ["mtp-m-F16.gguf", "MTP/m-F16.gguf", "dflash-m-F16.gguf", "eagle3-m-Q4_K_M.gguf"]
    gguf_hub.files = dict.fromkeys([*drafters, "m-MTP-Q8_0.gguf"], gguf_hub.files[GGUFS[0]])
    assert open_checkpoint(REPO).path.name == "m-MTP-Q8_0.gguf"
    with pytest.raises(skainet.SourceError, match=r"no GGUF file for 'F16'.*: Q8_0\.$"):
        open_checkpoint(f"{REPO}:F16")
    assert open_checkpoint(f"{REPO}:dflash").path.name == "dflash-m-F16.gguf"


def test_of_a_whole_and_a_split_copy_the_cached_or_else_the_whole_one_is_taken(gguf_hub):
    gguf_hub.files["m-Q6_K.gguf"] = gguf_hub.files[GGUFS[0]]
    split = open_checkpoint(f"{REPO}/Q6_K/m-Q6_K-00002-of-00003.gguf").path
    assert open_checkpoint(f"{REPO}:Q6_K").path == split
    skainet.remove(f"{REPO}:Q6_K")
    assert open_checkpoint(f"{REPO}:Q6_K").path.name == "m-Q6_K.gguf"


@pytest.mark.parametrize("call", [skainet.load, skainet.plan, skainet.pull, skainet.fingerprint])
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model_type": "rwkv7"}, "rwkv7"),
        ({"rope_scaling": {"rope_type": "spiral"}}, "spiral"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "SequenceClassification"),
    ],
)
def test_an_unsupported_config_is_refused_before_the_weights(folder_hub, call, settings, cause):
    folder_hub.files["config.json"] = json.dumps(samples.CONFIG | settings).encode()
    with pytest.raises(skainet.UnsupportedModelError, match=f"{cause}.*not supported"):
        call(REPO)
    assert sorted(folder_hub.downloaded) == SMALL_FILES


def test_an_unsupported_header_is_refused_before_the_weights(hub, tmp_path):
    metadata, weights = {"notes": "x" * 100_000}, {"big": np.ones((1024, 1024), np.float32)}
    path = samples.write_gguf(tmp_path / "m.gguf", metadata, weights, architecture="rwkv7")
    hub.files["m.gguf"] = path.read_bytes()
    with pytest.raises(
        skainet.UnsupportedModelError, match=r"m\.gguf has the architecture 'rwkv7'"
    ):
        skainet.load(REPO)
    assert hub.n_range_bytes < path.stat().st_size / 3
    assert skainet.inspect(REPO).n_parameters == 1024 * 1024
    assert not hub.downloaded


def names():
    return [model.name for model in skainet.list_models()]


def test_pulled_models_are_listed_and_open_offline(gguf_hub, tmp_path):
    assert names() == []
    pulled = [skainet.pull(f"{REPO}:{variant}") for variant in ("base", "q4_k_m", "Q6_K")]
    disconnect(gguf_hub)
    assert names() == [f"{REPO}:{each}" for each in ("base-Q8_0.gguf", "Q4_K_M", "Q6_K")]
    assert skainet.list_models() == pulled
    model = pulled[1]
    assert (model.task, model.family, model.encoding) == ("generate", "llama", "F32")
    assert model.nbytes == (tmp_path / "m.gguf").stat().st_size
    assert model.n_parameters == sum(values.size for values in samples.WEIGHTS.values())
    assert [open_checkpoint(each.name).path for each in pulled] == [each.path for each in pulled]


def test_a_listing_reads_a_model_again_only_once_it_has_changed(folder_hub):
    config = skainet.pull(REPO).path / "config.json"
    (first,) = skainet.list_models()
    assert skainet.list_models()[0] is first
    config.write_text(json.dumps(json.loads(config.read_bytes()) | {"max_position_embeddings": 77}))
    assert skainet.list_models()[0].trained_context == 77


def test_pull_moves_to_the_newest_commit(folder_hub):
    old = skainet.pull(REPO)
    folder_hub.commit = "b" * 40
    assert open_checkpoint(REPO).path == old.path
    assert skainet.pull(REPO).path == old.path.with_name("b" * 40)
    assert [model.path.name for model in skainet.list_models()] == ["b" * 40]


def test_an_unfinished_download_is_not_listed_but_can_be_removed(folder_hub):
    folder_hub.cut = {LAST_SHARD}
    with pytest.raises(skainet.SourceError, match="interrupted"):
        skainet.pull(REPO)
    assert names() == []
    assert skainet.remove(REPO).names == ()
    assert not list(Path(constants.HF_HUB_CACHE).glob("models--*"))


def test_removing_one_gguf_spares_the_others(gguf_hub):
    sharded, twin, _ = (skainet.pull(f"{REPO}:{each}") for each in ("Q6_K", "Q4_K", "Q4_K_M"))
    assert skainet.remove(sharded.name, confirm=lambda removal: False) is None
    assert len(names()) == 3
    assert skainet.remove(sharded.name) == skainet.Removal((sharded.name,), sharded.nbytes)
    assert skainet.remove(twin.name).nbytes == 0  # it has the same bytes as the last one
    assert names() == [f"{REPO}:Q4_K_M"]
    with pytest.raises(skainet.SourceError, match="not in the cache"):
        skainet.remove(twin.name)
    assert skainet.remove(f"{REPO}:q4_k_m").nbytes == twin.nbytes
    assert not list(Path(constants.HF_HUB_CACHE).glob("models--*"))


def test_removing_a_folder_spares_a_gguf_beside_it(folder_hub, tmp_path):
    folder_hub.files["m-Q8_0.gguf"] = samples.write_gguf(tmp_path / "m.gguf").read_bytes()
    folder, _ = skainet.pull(REPO), skainet.pull(f"{REPO}:Q8_0")
    assert skainet.remove(REPO).names == (folder.name,)
    assert names() == [f"{REPO}:Q8_0"]


def test_removing_a_repository_spares_its_forks_and_data_sets(folder_hub):
    root = skainet.pull(REPO).path.parents[1]
    others = [f"models--fork{n}--model" for n in range(8)] + ["datasets--owner--model"]
    for name in others:
        shutil.copytree(root, root.with_name(name), symlinks=True)
    skainet.remove(REPO)
    assert sorted(path.name for path in root.parent.glob("*--*")) == sorted(others)
    assert len(names()) == 8


@pytest.mark.parametrize("name", ["m.gguf", "../..", "/", "", "owner/absent"])
def test_only_what_is_cached_can_be_removed(gguf_hub, tmp_path, name):
    with pytest.raises(skainet.SkainetError, match=r"not in the cache|does not name a model"):
        skainet.remove(name)
    assert (tmp_path / "m.gguf").exists()
