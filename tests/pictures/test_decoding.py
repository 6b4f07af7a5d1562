"""Pictures as people have them give what they look like; others are refused by name."""

import base64
import io
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote_from_bytes

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFile

import skainet
from skainet.pictures.decoding import Picture
from skainet.pictures.sources import read_picture

GREYS = np.kron([[0, 60, 120], [180, 240, 255]], np.ones((16, 16))).astype(np.uint8)
UPRIGHT = Image.fromarray(GREYS).convert("RGB")


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def read(source):
    return read_picture({"type": "image", "image": source}, "a test")


def assert_upright(source):
    """Both as a file and as the PIL image that a user would open from it."""
    for picture in (read(source), read(Image.open(io.BytesIO(source)))):
        assert picture.identity.size == UPRIGHT.size
        np.testing.assert_allclose(np.int16(picture.decode()), np.int16(UPRIGHT), atol=3)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *(("PNG", mode) for mode in ("RGB", "RGBA", "L", "LA", "P")),
        *(("JPEG", mode) for mode in ("RGB", "L", "CMYK")),
        ("WEBP", "RGB"),
        ("GIF", "P"),
    ],
)
def test_each_format_and_mode(kind, mode):
    image = UPRIGHT.convert("L").convert(mode)
    assert_upright(saved(image, kind, lossless=True, quality=95))


def test_sixteen_bits_are_scaled():
    for factor in (1, 257):
        assert read(Image.fromarray(GREYS.astype(np.int32) * factor)) == read(UPRIGHT)
    assert_upright(saved(Image.fromarray(GREYS.astype(np.uint16) * 257)))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_exif_turns_it_upright(kind):
    flips = [GREYS, GREYS[:, ::-1], GREYS[::-1, ::-1], GREYS[::-1]]
    for orientation, stored in enumerate([*flips, *(each.T for each in flips)], 1):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        assert_upright(saved(Image.fromarray(stored), kind, exif=exif, lossless=True))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_faulty_exif_does_not_cost_the_picture(kind):
    assert_upright(saved(UPRIGHT, kind, exif=b"Exif\0\0not a table", lossless=True))
    orientation = struct.pack("<HHII", ExifTags.Base.Orientation, 3, 1, 3)
    text_for_a_number = struct.pack("<HHI4s", ExifTags.Base.XResolution, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + text_for_a_number + bytes(4)
    assert_upright(saved(UPRIGHT.rotate(180), kind, exif=exif, lossless=True))


def test_two_threads_decode_at_once(monkeypatch):
    both, decode = threading.Barrier(2, timeout=10), Picture.decode
    monkeypatch.setattr(Picture, "decode", lambda picture: (both.wait(), decode(picture))[1])
    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(lambda image: read(image).identity.size, [UPRIGHT] * 2)) == {
            UPRIGHT.size
        }


def test_what_is_transparent_is_white():
    black = np.zeros_like(GREYS)
    assert_upright(saved(Image.fromarray(np.dstack([black, black, black, 255 - GREYS]))))
    assert_upright(saved(Image.fromarray(np.dstack([black, 255 - GREYS]))))
    keyed = np.where(GREYS == 255, 7, GREYS).astype(np.uint8)
    assert_upright(saved(Image.fromarray(keyed), transparency=7))
    assert_upright(saved(Image.fromarray(keyed).convert("P"), "GIF", transparency=7))
    assert_upright(saved(Image.fromarray(keyed.astype(np.uint16) * 257), transparency=7 * 257))


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG", "MPO"])
def test_an_animation_gives_its_first_frame(kind):
    more = {"save_all": True, "append_images": [UPRIGHT.rotate(180)], "lossless": True}
    assert_upright(saved(UPRIGHT, kind, **more))


def test_every_source_gives_the_same_picture(tmp_path):
    data, path = saved(UPRIGHT), tmp_path / "misnamed.jpg"
    path.write_bytes(data)
    urls = [
        "data:image/png;base64," + base64.b64encode(data).decode(),
        "DATA:image/jpeg;charset=utf-8;BASE64," + base64.encodebytes(data).decode(),
        "data:;base64," + base64.urlsafe_b64encode(data).decode().rstrip("="),
        "data:image/png," + quote_from_bytes(data),
    ]
    pictures = [read(each) for each in (path, str(path), data, bytearray(data), UPRIGHT, *urls)]
    for given in (urls[0], {"url": urls[0], "detail": "low"}):
        pictures.append(read_picture({"type": "image_url", "image_url": given}, "a test"))
    assert len({picture.identity.digest for picture in pictures}) == 1


def test_one_pixel_or_the_shape_changes_the_digest():
    image = Image.new("RGB", (4, 6))
    before = read(image)
    image.putpixel((3, 5), (0, 0, 1))  # which must not reach the picture that was read
    others = [read(image), read(Image.new("RGB", (6, 4))), read(Image.new("RGB", (4, 6)))]
    assert [before == other for other in others] == [False, False, True]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        *((saved(UPRIGHT, kind), kind) for kind in ("BMP", "TIFF", "ICO", "PPM", "EPS")),
        (b"\0\0\0\x18ftypheic", "HEIC"),
        (b'<?xml version="1.0"?>\n<svg/>', "SVG"),
        (b"Hello", "unknown format"),
        (b"", "empty"),
        (saved(UPRIGHT, "JPEG")[:-40], "cannot be decoded"),
        (saved(UPRIGHT)[:20], "cannot be decoded"),
        ("data:image/png;base64,?", "base64"),
        ("https://example.invalid/cat.png", "not opened"),
        ("no such cat.png", "'no such cat.png' cannot be read"),
        (".", "cannot be read"),
        (7, "not int"),
        (Image.new("RGB", (0, 0)), "0 x 0 pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_anything_else_is_refused_by_name(source, cause):
    with pytest.raises(skainet.ArgumentError, match=cause):
        read(source).decode()


def test_an_image_url_opens_no_file(tmp_path):
    UPRIGHT.save(path := tmp_path / "private.png")
    for url in (str(path), path.as_uri()):
        with pytest.raises(skainet.ArgumentError, match="not opened"):
            read_picture({"type": "image_url", "image_url": {"url": url}, "image": path}, "a test")


@pytest.mark.filterwarnings("error")
def test_too_many_pixels_are_refused_before_decoding(monkeypatch):
    data = saved(UPRIGHT)
    header = b"IHDR" + struct.pack(">II", 16000, 8001) + data[24:29]
    huge = data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("it was decoded"))
    with pytest.raises(skainet.ArgumentError, match=r"16000 x 8001 pixels.*128,000,000"):
        read(huge)
