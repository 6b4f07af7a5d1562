"""`read_image`: checks a picture's file without a model, and without decoding it."""

import base64
import os
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ImageFile:
    """The contents of a picture's file, in a format and of a size that models take."""

    data: bytes = field(repr=False)
    media_type: str
    n_pixels: int

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"


def read_image(source: str | os.PathLike[str] | bytes, *, name: str = "The picture") -> ImageFile:
    """Read a path, bytes or a `data:` URL, and check its header as `chat` would.

    `name` begins the sentence of an error, unless there is a path to name.
    """
    from skainet.pictures.decoding import read_header
    from skainet.pictures.sources import file_contents

    data, name = file_contents(source, name)
    header = read_header(data, name)
    return ImageFile(data, f"image/{header.format}".lower(), header.width * header.height)
