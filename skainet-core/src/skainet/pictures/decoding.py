"""Decodes a picture to what it looks like: upright 8-bit RGB, on white where it is transparent."""

import hashlib
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
from PIL import Image, ImageOps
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


class Picture:
    """A user's picture. A file stays encoded, so that a batch of them takes little memory."""

    def __init__(self, source: bytes | Image.Image, name: str) -> None:
        """`name` begins the sentence of an error."""
        self._name = name
        read_header(source, name)
        with _blaming(name):
            # The caller may draw on its image, or close it, before the tower gets to it.
            self._source = source if isinstance(source, bytes) else _as_seen(source.copy())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Picture) and self.digest == other.digest

    @property
    def size(self) -> tuple[int, int]:
        """The width and height, once it is upright."""
        return self._identity[0]

    @property
    def digest(self) -> bytes:
        """A hash of its pixels, whatever form they came in."""
        return self._identity[1]

    def decode(self) -> Image.Image:
        """The pixels. Of an animation, those of the first frame."""
        if not isinstance(self._source, bytes):
            return self._source
        with _blaming(self._name):
            return _as_seen(read_header(self._source, self._name))

    @cached_property
    def _identity(self) -> tuple[tuple[int, int], bytes]:
        image = self.decode()
        digest = hashlib.sha256(b"%d %d " % image.size)
        digest.update(image.tobytes())
        return image.size, digest.digest()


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
    """The image as a viewer shows it. The one that is given may be changed."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):
        image = _from_16_bits(image)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def _from_16_bits(image: Image.Image) -> Image.Image:
    """Scale greys of 16 bits to 8. Pillow's own conversion would clip them."""
    levels = np.asarray(image)
    if image.mode == "I" and levels.max() <= 0xFF:  # 8 bits in a mode that has 32
        return image
    grey = (levels.clip(0, 0xFFFF) >> 8).astype(np.uint8)
    if (clear := image.info.get("transparency")) is not None:
        grey[levels == clear] = 0xFF
    return Image.fromarray(grey)
