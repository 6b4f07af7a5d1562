"""Mean KL divergence of quantised files from the F32 model: ours beside llama.cpp's.

    python benchmarks/accuracy.py model-f32.gguf model-Q8_0.gguf model-Q4_K_M.gguf

The reference is the F32 file on the `scalar` provider. Needs llama-cpp-python.
"""

from pathlib import Path

import numpy as np
from llama_cpp import Llama
from numpy.typing import NDArray

import skainet
from skainet.tensors.divergence import kl_divergence, log_softmax
from support.command_line import parser_for

N_TOKENS, N_TEXTS = 512, 4


def divergence(reference: NDArray[np.float32], logits: NDArray[np.float32]) -> float:
    return float(kl_divergence(reference, log_softmax(logits)).mean())


def default_text() -> str:
    """English prose that comes with Python: its language reference."""
    from pydoc_data.topics import topics

    return "\n".join(topics[name] for name in ("objects", "execmodel", "exceptions", "truth"))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("reference")
    parser.add_argument("quantised", nargs="+")
    parser.add_argument("--text", type=Path)
    args = parser.parse_args()
    with skainet.load(args.reference, backend="scalar", context=N_TOKENS) as model:
        ids = model.tokenizer.encode(
            args.text.read_text("utf-8-sig") if args.text else default_text()
        )
        texts = [ids[i : i + N_TOKENS] for i in range(0, len(ids), N_TOKENS)][:N_TEXTS]
        references = [log_softmax(model.logits(text)) for text in texts]
    for path in args.quantised:
        ours, theirs = [], []
        peer = Llama(path, n_ctx=N_TOKENS, logits_all=True, verbose=False)
        with skainet.load(path, context=N_TOKENS) as model:
            for text, reference in zip(texts, references, strict=True):
                ours.append(divergence(reference, model.logits(text)))
                peer.reset()
                peer.eval(text)
                theirs.append(divergence(reference, peer.scores[: len(text)]))
        a, b = np.mean(ours), np.mean(theirs)
        print(f"{Path(path).name}: skainet {a:.5f}, llama.cpp {b:.5f}, ratio {a / b:.2f}")


if __name__ == "__main__":
    main()
