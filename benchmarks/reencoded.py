"""Copy a GGUF with every matrix replaced by random blocks of one encoding, for timing.

    python benchmarks/reencoded.py qwen3-0.6b-Q4_K_M.gguf IQ3_S 0.6b-IQ3_S.gguf

Speed depends on shapes and encodings, not on values. The copy's text is noise.
"""

from pathlib import Path

from skainet.formats import open_checkpoint
from skainet.formats.gguf.writing import typed, write_gguf
from skainet.testing import random_weight
from support.command_line import parser_for

MAGNITUDE = 0.03  # about one over the root of a model's width, so that activations stay finite


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("encoding")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    source = open_checkpoint(args.source)
    tensors = dict(source.tensors)
    for seed, (name, tensor) in enumerate(source.tensors.items()):
        if tensor.encoding.block_size > 1:
            tensors[name] = random_weight(args.encoding, tensor.shape, seed, MAGNITUDE)
    write_gguf(args.out, typed(source.config), tensors, lambda _: None)


if __name__ == "__main__":
    main()
