"""Decodes a picture to what it looks like: upright 8-bit RGB, on white where it is transparent."""

import hashlib
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image
from PIL.GifImagePlugin import GifImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

from skainet.errors import ArgumentError

MAX_PIXELS = 128_000_000
SIGNATURE_BYTES = 256

Reader = Callable[[io.BytesIO], Image.Image]

# No other reader of Pillow's ever sees a user's bytes.
_READERS: dict[bytes, Reader] = {
    rb"\x89PNG\r\n\x1a\n": PngImageFile,
    rb"\xff\xd8\xff": JpegImageFile,
    rb"RIFF....WEBP": WebPImageFile,
    rb"GIF8[79]a": GifImageFile,
}
_REFUSED = {
    "AVIF": rb"....ftypavi[fs]",
    "HEIC": rb"....ftyp(he|m[is]f1)",
    "BMP": rb"BM",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "SVG": rb".*<svg",
    "PDF": rb"%PDF",
    "EPS": rb"%!PS|\xc5\xd0\xd3\xc6",
    "ICO": rb"\0\0\x01\0",
    "PSD": rb"8BPS",
    "PPM": rb"P[1-7]\s",
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "JPEG XL": rb"\0\0\0\x0cJXL |\xff\x0a",
}
_UPRIGHT = {  # what undoes each of EXIF's orientations
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Identity(NamedTuple):
    """What a prompt needs to know of a picture."""

    size: tuple[int, int]
    """The width and height, once it is upright."""
    digest: bytes
    """A hash of its pixels, whatever form they came in."""


class Picture:
    """A user's picture. A file stays encoded, so that a batch of them takes little memory."""

    def __init__(self, source: bytes | Image.Image, name: str) -> None:
        """`name` begins the sentence of an error."""
        self._name = name
        self._known_identity: Identity | None = None
        read_header(source, name)
        with _blaming(name):
            # The caller may draw on its image, or close it, before the tower gets to it.
            self._source = source if isinstance(source, bytes) else _as_seen(source.copy())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Picture) and self.identity == other.identity

    @property
    def file(self) -> bytes | None:
        """The contents of its file, if it came as one."""
        return self._source if isinstance(self._source, bytes) else None

    def decode(self) -> Image.Image:
        """The pixels. Of an animation, those of the first frame."""
        if not isinstance(self._source, bytes):
            return self._source
        with _blaming(self._name):
            return _as_seen(read_header(self._source, self._name))

    @property  # Python 3.11's cached_property would make all threads decode in turn
    def identity(self) -> Identity:
        if not self._known_identity:
            image = self.decode()
            digest = hashlib.sha256(b"%d %d " % image.size)
            digest.update(image.tobytes())
            self._known_identity = Identity(image.size, digest.digest())
        return self._known_identity


def read_header(source: bytes | Image.Image, name: str) -> Image.Image:
    """Open a picture without decoding it. One with too many pixels is refused."""
    with _blaming(name):
        if isinstance(source, bytes):
            source = reader_for(source[:SIGNATURE_BYTES], name)(io.BytesIO(source))
        if not 0 < source.width * source.height <= MAX_PIXELS:
            raise ArgumentError(
                f"{name} has {source.width} x {source.height} pixels, but it must have from 1 "
                f"to {MAX_PIXELS:,}; scale it first."
            )
        return source


def reader_for(start: bytes, name: str) -> Reader:
    """The reader of a file that starts so. Any format without one is refused by name."""
    for signature, reader in _READERS.items():
        if re.match(signature, start, re.DOTALL):
            return reader
    kinds = (kind for kind, signature in _REFUSED.items() if re.match(signature, start, re.DOTALL))
    found = next((f"in the {kind} format" for kind in kinds), "of an unknown format")
    raise ArgumentError(
        f"{name} is {found if start else 'empty'}; only PNG, JPEG, WebP and GIF images are read."
    )


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (ArgumentError, MemoryError):
        raise
    except Exception as error:  # Pillow's readers fail in many ways
        raise ArgumentError(f"{name} cannot be decoded: {str(error).rstrip('.')}.") from None


def _as_seen(image: Image.Image) -> Image.Image:
    """The image as a viewer shows it."""
    image = _upright(image)
    if image.mode.startswith("I"):
        image = _from_16_bits(image)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def _upright(image: Image.Image) -> Image.Image:
    """Turn the image as its EXIF data says. Data that is damaged is ignored, as viewers do.

    Pillow's `exif_transpose` also writes the tags back, which fails for those of some cameras.
    """
    image.load()
    turn = None
    with suppress(Exception):
        turn = _UPRIGHT.get(image.getexif()[ExifTags.Base.Orientation])
    return image if turn is None else image.transpose(turn)


def _from_16_bits(image: Image.Image) -> Image.Image:
    """Scale greys of 16 bits to 8. Pillow's own conversion would clip them."""
    levels = np.asarray(image)
    if image.mode == "I" and levels.max() <= 0xFF:  # 8 bits in a mode that has 32
        return image
    grey = (levels.clip(0, 0xFFFF) >> 8).astype(np.uint8)
    if (clear := image.info.get("transparency")) is not None:
        grey[levels == clear] = 0xFF
    return Image.fromarray(grey)
