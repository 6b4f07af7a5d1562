"""The target for pictures, as files and as `data:` URLs."""

import base64
import io
import zlib
from urllib.parse import quote_from_bytes

from PIL import ExifTags, Image

import skainet
from fuzz.edits import edited_bytes, edited_text
from skainet.pictures.sources import read_picture
from tiny import towers

_FORMS = {
    "PNG": ("RGB", "RGBA", "P", "1", "LA", "I;16"),
    "JPEG": ("RGB", "L", "CMYK"),
    "WEBP": ("RGB", "RGBA"),
    "GIF": ("P",),
}
_MOST_PIXELS = 2_000_000
"""A header that claims more is within our limit, but decoding it would only take time."""


def _files():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for kind, modes in _FORMS.items():
        for mode in modes:
            image = towers.picture(12, 9).convert(mode)
            more = {"progressive": True, "lossless": True, "exif": exif}
            if kind != "JPEG":
                more |= {"save_all": True, "append_images": [image.rotate(180)]}
            for options in ({}, more, {"transparency": 0} if mode in ("P", "I;16") else {}):
                image.save(file := io.BytesIO(), kind, **options)
                yield file.getvalue()


def _with_checksums(data):
    """A PNG whose chunks have the right checksums again, so that an edit is not caught by them."""
    data, at = bytearray(data), 8
    while (end := at + 8 + int.from_bytes(data[at : at + 4])) + 4 <= len(data):
        data[end : end + 4] = zlib.crc32(data[at + 4 : end]).to_bytes(4)
        at = end + 4
    return bytes(data)


def _url(data, draw):
    """One of the ways in which clients write the same bytes."""
    if draw.chance(0.2):
        return "data:," + quote_from_bytes(data)
    digits = draw.choice([base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])(data)
    digits = draw.choice([digits.decode(), digits.decode().rstrip("=\n"), quote_from_bytes(digits)])
    return draw.choice(["data:image/png;base64,", "DATA:;charset=x; BASE64,"]) + digits


def pictures(_):
    files = list(_files())

    def check(draw):
        data = draw.choice(files)
        for _ in range(draw.randrange(4)):
            data = edited_bytes(data, draw)
        data = _with_checksums(data) if data.startswith(b"\x89PNG") else data
        url = _url(data, draw)
        if is_edited := draw.chance(0.2):
            url = url[:5] + edited_text(url[5:], draw)
        file = skainet.read_image(url)
        assert is_edited or file.data == data
        if file.n_pixels <= _MOST_PIXELS:
            image = read_picture({"type": "image_url", "image_url": url}, "it").decode()
            assert image.mode == "RGB"
            assert image.width * image.height <= file.n_pixels

    yield check
