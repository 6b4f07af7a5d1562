"""Which mmproj file goes with a model, going by their names."""

import pytest

import skainet
from formats import samples
from skainet.formats import open_checkpoint
from skainet.formats.gguf.names import projectors_for
from skainet.formats.projectors import find_projector, open_projector

UNNAMED = ["mmproj-F32.gguf", "mmproj-BF16.gguf", "mmproj-F16.gguf"]


@pytest.mark.parametrize(
    ("model", "others", "expected"),
    [
        ("eye-4B-Q4_K_M.gguf", UNNAMED, "mmproj-BF16.gguf"),
        ("eye-4B-F16.gguf", UNNAMED, "mmproj-F16.gguf"),
        ("Q4_K/eye-Q4_K-00001-of-00002.gguf", ["mmproj-model-f16.gguf"], "mmproj-model-f16.gguf"),
        ("Eye-Q4_0.gguf", ["mmproj-Eye-f16.gguf", "mmproj-Eye-Q8_0.gguf"], "mmproj-Eye-Q8_0.gguf"),
        ("Eye.Q4_0.gguf", [*UNNAMED, "eye.mmproj-f32.GGUF"], "eye.mmproj-f32.GGUF"),
        ("eye-4b-qat.gguf", [*UNNAMED, "mmproj-eye-4b.gguf"], "mmproj-eye-4b.gguf"),
        ("eye-2.gguf", ["mmproj-eye-27.gguf", "mmproj.gguf"], "mmproj.gguf"),
        ("a.gguf", ["b.gguf", "mmproj-b.gguf", "mmproj-a.gguf"], "mmproj-a.gguf"),
        ("a.gguf", ["mmproj-renamed.gguf"], "mmproj-renamed.gguf"),
        ("a.gguf", ["b-Q4_0.gguf", "mmproj-b-F16.gguf"], None),
        ("a.gguf", ["._mmproj-a.gguf", "mmproj-a.gguf.partial"], None),
    ],
)
def test_a_projector_is_chosen_by_its_name(model, others, expected):
    assert projectors_for(model, [model, *others]) == ([expected] if expected else [])


def test_a_projector_that_is_downloaded_already_comes_first():
    assert projectors_for("m-F16.gguf", UNNAMED, "mmproj-F32.gguf".__eq__) == ["mmproj-F32.gguf"]


def test_no_guess_is_made_among_projectors_of_other_names(tmp_path):
    for name in ("mmproj-a.gguf", "mmproj-b.gguf"):
        (tmp_path / name).touch()
    with pytest.raises(skainet.SourceError, match=r"projector=.*mmproj-a.gguf, mmproj-b.gguf"):
        find_projector(open_checkpoint(samples.write_gguf(tmp_path / "m.gguf")))


def test_only_a_projector_opens_as_one(tmp_path):
    with pytest.raises(skainet.ModelFileError, match="not a projector"):
        open_projector(samples.write_gguf(tmp_path / "m.gguf"))
    with pytest.raises(skainet.ModelFileError, match="is a folder"):
        open_projector(tmp_path)
