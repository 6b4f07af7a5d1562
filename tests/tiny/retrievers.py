"""Tiny embedders and rerankers of random weights, built and saved by sentence-transformers."""

import json
import string
from pathlib import Path

import numpy as np

import needs
import tiny

CLASSIFIER = "AutoModelForSequenceClassification"
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_hidden_layers": 3,
    "max_position_embeddings": 320,
}
DECODER = {"num_key_value_heads": 2, "head_dim": 16}
GEMMA = {"sliding_window": 12, "layer_types": ["sliding_attention"] * 2 + ["full_attention"]}
# For each model type, its tokenizer and what its config has beside the sizes.
FAMILIES = {
    "bert": ("wordpiece", {}),
    "distilbert": ("wordpiece", {"hidden_dim": 96}),
    "xlm-roberta": ("unigram", {"type_vocab_size": 1}),
    "mpnet": ("unigram", {}),
    "nomic_bert": ("wordpiece", {}),
    "modernbert": ("wordpiece", {"local_attention": 10, "cls_token_id": 2, "sep_token_id": 3}),
    "gemma3_text": ("gemma", DECODER | GEMMA | {"use_bidirectional_attention": True}),
    "qwen3": ("qwen2", DECODER),
    "mistral": ("llama", DECODER | {"sliding_window": 40}),
}
PAIR_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ {'query': 'Q', 'document': 'D'}.get(m.role, 'I') }}: "
    "{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>answer"
)


def _tokenizer(name):
    transformers, letters = needs.module("transformers"), string.ascii_letters + string.digits + "."
    if name == "wordpiece":
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters]
        tokens += [f"##{letter}" for letter in letters]
        vocab = {token: index for index, token in enumerate(tokens)}
        return transformers.BertTokenizer(vocab=vocab, do_lower_case=False)
    if name == "unigram":
        pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "▁", "▁the", *letters]
        return transformers.XLMRobertaTokenizer(vocab=[(piece, -1.0) for piece in pieces])
    return transformers.PreTrainedTokenizerFast.from_pretrained(tiny.HERE / "vocabularies" / name)


def body(folder, model_type, auto_class="AutoModel", template=None, tokenizer=None, **settings):
    """Save a model of transformers whose every weight matters, with a tokenizer."""
    torch, transformers = needs.module("torch"), needs.module("transformers")
    vocabulary, usual = FAMILIES[model_type]
    tokenizer = tokenizer or _tokenizer(vocabulary)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    tokenizer.chat_template, tokenizer.model_max_length = template, 300
    if template:
        tokenizer.add_tokens(["yes", "no"])
    ids = {
        f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("pad", "bos", "eos")
    }
    settings = SIZES | usual | ids | {"vocab_size": len(tokenizer)} | settings
    config = transformers.AutoConfig.for_model(model_type, **settings)
    model = getattr(transformers, auto_class).from_config(config)
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        is_scale = weight.ndim == 1 and not name.endswith("bias")
        spread = 1 if "relative" in name else 1.2 / weight.shape[-1] ** 0.5
        weight.data.normal_(float(is_scale and "gemma" not in model_type), spread)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def library():
    """sentence-transformers on one thread: at these sizes, more only wait for each other."""
    needs.module("torch").set_num_threads(1)
    return needs.module("sentence_transformers")


def modules():
    return needs.module("sentence_transformers.sentence_transformer.modules")


def embedder(folder, model_type, stages, *, body_settings=None, transformer=None, **settings):
    """Save an embedder with these stages after its body, and load it as sentence-transformers."""
    peer = library().SentenceTransformer
    source = body(folder.with_name(f"{folder.name}-body"), model_type, **body_settings or {})
    first = modules().Transformer(source, **transformer or {})
    built = peer(modules=[first, *stages], device="cpu", **settings)
    built.save(str(folder), create_model_card=False)
    return peer(str(folder), device="cpu")


def cross_encoder(folder):
    return library().CrossEncoder(str(folder), device="cpu")


def edit_json(path, change):
    Path(path).write_text(json.dumps(change(json.loads(Path(path).read_bytes()))))


def scores(model, query, documents, **options):
    """A reranker's scores in the order of the documents."""
    ranked = model.rerank(query, documents, **options)
    return np.array([each.score for each in sorted(ranked, key=lambda each: each.index)])
