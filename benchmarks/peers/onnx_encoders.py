"""An embedder or a reranker on ONNX Runtime, in padded batches of texts of like length."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

BATCH = 8
_FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


class OnnxEncoder:
    def __init__(self, file: str | Path, repository: str, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        self._tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()

    def embed(self, texts: list[str]) -> np.ndarray:
        def pooled(hidden: np.ndarray, mask: np.ndarray) -> np.ndarray:
            sums = (mask[:, None].astype(np.float32) @ hidden)[:, 0]
            return sums / np.linalg.norm(sums, axis=1, keepdims=True)

        return self._run(texts, pooled)

    def scores(self, query: str, documents: list[str]) -> np.ndarray:
        pairs = [(query, document) for document in documents]
        return self._run(pairs, lambda logits, _: logits[:, 0])

    def _run(self, inputs: Sequence[object], finish: Callable[..., np.ndarray]) -> np.ndarray:
        if len(inputs) == 1:  # which spares the tokenizer's threads
            encodings = [self._tokenizer.encode(inputs[0])]
        else:
            encodings = self._tokenizer.encode_batch_fast(inputs)
        order, parts = np.argsort([len(encoding) for encoding in encodings]), []
        for start in range(0, len(order), BATCH):
            batch = [encodings[index] for index in order[start : start + BATCH]]
            for encoding in batch[:-1]:
                encoding.pad(len(batch[-1]))
            feed = {
                name: np.array([getattr(encoding, field) for encoding in batch], np.int64)
                for name, field in _FIELDS.items()
            }
            parts.append(finish(self._session.run(None, feed)[0], feed["attention_mask"]))
        return np.concatenate(parts)[np.argsort(order)]


def exported_reranker(repository: str, folder: Path) -> list[Path]:
    """A cross-encoder's files in int8 and in floats, which are made unless the folder has them."""
    int8, floats = folder / "reranker_quantized.onnx", folder / "reranker.onnx"
    if int8.exists():
        return [int8, floats]
    import torch
    from onnxruntime.quantization import quantize_dynamic
    from transformers import AutoModelForSequenceClassification

    # Published files have the eager form of attention.
    model = AutoModelForSequenceClassification.from_pretrained(
        repository, attn_implementation="eager"
    )
    example = {name: torch.ones(2, 8, dtype=torch.int64) for name in _FIELDS}
    example["attention_mask"][0, -1] = 0  # or the trace may leave the mask out
    folder.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model.eval(),
            tuple(example.values()),
            floats,
            input_names=list(_FIELDS),
            dynamic_axes={name: {0: "batch", 1: "tokens"} for name in _FIELDS},
            dynamo=False,
        )
    quantize_dynamic(floats, int8, per_channel=True)
    return [int8, floats]
