"""The quick walk over GGUF's strings, on arrays that are plain, odd, and cut short."""

import random
import struct

import pytest

from skainet.formats.gguf.strings import read_strings, skip_strings

ODD = [b"", b"\0", b"\0a", b"a\0", b"a" + bytes(7) + b"b", b"\xe2\x96", b"\xff", b"x" * 256]
ODD += [b"y" * 257, b"z" * 200_000, struct.pack("<Q", 1) + b"a", b"w" * 255]


@pytest.mark.parametrize("odd_share", [0, 0.0005, 0.01, 0.2])
@pytest.mark.parametrize("seed", range(5))
def test_strings_are_read_as_written(seed, odd_share):
    rng = random.Random(seed)
    count = rng.choice([300, 2000]) if odd_share > 0.1 else rng.choice([257, 3000, 30_000])
    strings = [
        rng.choice(ODD) if rng.random() < odd_share else "aé▁ "[: rng.randint(1, 4)].encode()
        for _ in range(count + 400)  # more follow, as the next array does
    ]
    written = [struct.pack("<Q", len(string)) + string for string in strings]
    data, end = b"head" + b"".join(written), 4 + sum(map(len, written[:count]))
    expected = [string.decode(errors="replace") for string in strings[:count]]
    for file in (data, data[:end]):
        assert skip_strings(file, 4, count) == end
        assert read_strings(file, 4, count) == expected
    cut = rng.randrange(4, end)
    assert skip_strings(data[:cut], 4, count) > cut
