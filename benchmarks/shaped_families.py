"""Write a GGUF with a published model's shapes, its usual encodings and random weights.

    python benchmarks/shaped_families.py qwen35 qwen35-Q4_K_M.gguf

Speed and memory depend on shapes and encodings, not on values, so such a file stands in for the
model in benchmarks, here and in llama.cpp. Its text is noise. Every shape has Qwen2's tokenizer,
padded to the model's own vocabulary size. Needs shaped_model.py in ../shared/tools.
"""

import sys
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

sys.path.append(str(Path(__file__).resolve().parents[2] / "shared" / "tools"))
from shaped_model import VOCAB_DIR, random_matrix, tensor_type, tokenizer_fields

from support.command_line import parser_for

# What llama.cpp's quantiser uses for rows that are not a multiple of 256 values.
SMALL_BLOCKS = {Type.Q4_K: Type.Q5_0, Type.Q6_K: Type.Q8_0}


class ShapedFile:
    """Collects the settings and the random tensors of one model."""

    def __init__(
        self, out: Path, architecture: str, n_layers: int, width: int, recipe: str = "Q4_K_M"
    ) -> None:
        self.writer = gguf.GGUFWriter(out, architecture, use_temp_file=True)
        self.rng = np.random.default_rng(0)
        self.n_layers, self.width, self.recipe = n_layers, width, recipe
        self.writer.add_name(f"{out.stem} (random weights)")
        self.writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{recipe}"])
        self.writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        self.writer.add_block_count(n_layers)
        self.writer.add_embedding_length(width)
        self.writer.add_layer_norm_rms_eps(1e-6)

    def settings(self, values: dict[str, object]) -> None:
        for key, value in values.items():
            kind = gguf.GGUFValueType.get_type(value)
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else kind
            self.writer.add_key_value(f"{self.writer.arch}.{key}", value, kind)

    def heads(self, n_heads: int, n_kv_heads: int | list[int], head_dim: int) -> None:
        self.n_heads, self.n_kv_heads, self.head_dim = n_heads, int(np.max(n_kv_heads)), head_dim
        self.writer.add_head_count(n_heads)
        self.writer.add_head_count_kv(n_kv_heads)
        self.writer.add_key_length(head_dim)
        self.writer.add_value_length(head_dim)

    def vocabulary(self, size: int, *, tied: bool) -> None:
        for key, content, kind in tokenizer_fields(VOCAB_DIR / "qwen2.gguf"):
            if key == "tokenizer.ggml.tokens":
                content += [f"[UNUSED{i}]" for i in range(len(content), size)]
            elif key == "tokenizer.ggml.token_type":
                content += [int(gguf.TokenType.UNUSED)] * (size - len(content))
            self.writer.add_key_value(key, content, kind)
        self.packed("token_embd", "head" if tied else "embedding", 0, size, self.width)
        if not tied:
            self.packed("output", "head", 0, size, self.width)
        self.dense("output_norm.weight", self.width)

    def dense(self, name: str, *shape: int, mean: float = 1.0, spread: float = 0.1) -> None:
        self.writer.add_tensor(name, self.rng.normal(mean, spread, shape).astype(np.float32))

    def packed(self, name: str, role: str, layer: int, *shape: int) -> None:
        kind = tensor_type(self.recipe, role, layer, self.n_layers)
        kind = SMALL_BLOCKS.get(kind, kind) if shape[-1] % 256 else kind
        rows = random_matrix(self.rng, kind, int(np.prod(shape[:-1])), shape[-1])
        self.writer.add_tensor(f"{name}.weight", rows.reshape(*shape[:-1], -1), raw_dtype=kind)

    def matrix(self, i: int, role: str, *shape: int) -> None:
        like = {"attn_qkv": "attn_v", "ffn_down_exps": "ffn_down"}.get(role, role)
        self.packed(f"blk.{i}.{role}", like, i, *shape)

    def norms(self, i: int, *roles: str) -> None:
        for role in roles:
            self.dense(f"blk.{i}.{role}.weight", self.width)

    def attention(self, i: int, *, gated: bool = False, normed: bool = True) -> None:
        queries = self.n_heads * self.head_dim
        self.matrix(i, "attn_q", 2 * queries if gated else queries, self.width)
        self.matrix(i, "attn_k", self.n_kv_heads * self.head_dim, self.width)
        self.matrix(i, "attn_v", self.n_kv_heads * self.head_dim, self.width)
        self.matrix(i, "attn_output", self.width, queries)
        if normed:
            self.dense(f"blk.{i}.attn_q_norm.weight", self.head_dim)
            self.dense(f"blk.{i}.attn_k_norm.weight", self.head_dim)

    def delta_net(self, i: int, key_heads: int, heads: int, head_dim: int, taps: int) -> None:
        inner, convolved = heads * head_dim, (2 * key_heads + heads) * head_dim
        self.matrix(i, "attn_qkv", convolved, self.width)
        self.matrix(i, "attn_gate", inner, self.width)
        self.matrix(i, "ssm_alpha", heads, self.width)
        self.matrix(i, "ssm_beta", heads, self.width)
        self.matrix(i, "ssm_out", self.width, inner)
        self.dense(f"blk.{i}.ssm_conv1d.weight", convolved, taps, mean=0, spread=taps**-0.5)
        self.dense(f"blk.{i}.ssm_a", heads, mean=-0.3, spread=0.03)
        self.dense(f"blk.{i}.ssm_dt.bias", heads, mean=-1)
        self.dense(f"blk.{i}.ssm_norm.weight", head_dim)

    def mamba2(self, i: int, heads: int, inner: int, state_size: int, taps: int) -> None:
        convolved = inner + 2 * state_size
        self.matrix(i, "ssm_in", inner + convolved + heads, self.width)
        self.matrix(i, "ssm_out", self.width, inner)
        self.dense(f"blk.{i}.ssm_conv1d.weight", convolved, taps, mean=0, spread=taps**-0.5)
        self.dense(f"blk.{i}.ssm_conv1d.bias", convolved, mean=0)
        self.dense(f"blk.{i}.ssm_a", heads, 1, mean=-0.3, spread=0.03)
        self.dense(f"blk.{i}.ssm_d", heads, 1)
        self.dense(f"blk.{i}.ssm_dt.bias", heads, mean=-1)
        self.dense(f"blk.{i}.ssm_norm.weight", 1, inner)

    def feed_forward(self, i: int, size: int, n_experts: int = 0) -> None:
        suffix, stack = ("_exps", [n_experts]) if n_experts else ("", [])
        self.matrix(i, f"ffn_gate{suffix}", *stack, size, self.width)
        self.matrix(i, f"ffn_up{suffix}", *stack, size, self.width)
        self.matrix(i, f"ffn_down{suffix}", *stack, self.width, size)
        if n_experts:
            router = f"blk.{i}.ffn_gate_inp.weight"
            self.dense(router, n_experts, self.width, mean=0, spread=self.width**-0.5)

    def mxfp4_experts(self, i: int, role: str, *shape: int) -> None:
        """Experts with biases. Each block is a power of two, and then 16 bytes of codes."""
        blocks = self.rng.integers(0, 256, (*shape[:-1], shape[-1] // 32, 17), np.uint8)
        blocks[..., 0] = 127 + round(np.log2(shape[-1] ** -0.5 / 3))  # the codes' deviation is 3
        rows = blocks.reshape(*shape[:-1], -1)
        self.writer.add_tensor(f"blk.{i}.{role}.weight", rows, raw_dtype=Type.MXFP4)
        self.dense(f"blk.{i}.{role}.bias", *shape[:-1], mean=0)

    def write(self) -> None:
        self.writer.write_header_to_file()
        self.writer.write_kv_data_to_file()
        self.writer.write_tensors_to_file()
        self.writer.close()


def qwen35(out: Path) -> ShapedFile:
    """Qwen3.5-0.8B."""
    return _qwen35(ShapedFile(out, "qwen35", n_layers=24, width=1024), 8, 16, 3584)


def qwen35_mtp(out: Path) -> ShapedFile:
    """Qwen3.5-0.8B with its prediction head."""
    return _qwen35(ShapedFile(out, "qwen35", n_layers=24 + 1, width=1024), 8, 16, 3584)


def qwen35_4b_mtp(out: Path) -> ShapedFile:
    """Qwen3.5-4B with its prediction head."""
    return _qwen35(ShapedFile(out, "qwen35", n_layers=32 + 1, width=2560), 16, 32, 9216)


def _qwen35(file: ShapedFile, n_heads: int, value_heads: int, ffn_size: int) -> ShapedFile:
    """A layer after the last whole period of four is the prediction head."""
    n_layers = file.n_layers // 4 * 4
    file.heads(n_heads, n_heads // 4, 256)
    file.vocabulary(248320, tied=True)
    file.settings(
        {
            "context_length": 262144,
            "feed_forward_length": ffn_size,
            "full_attention_interval": 4,
            "rope.freq_base": 1e7,
            "rope.dimension_count": 64,
            "rope.dimension_sections": [11, 11, 10, 0],
            "ssm.conv_kernel": 4,
            "ssm.group_count": 16,
            "ssm.time_step_rank": value_heads,
            "ssm.state_size": 128,
            "ssm.inner_size": value_heads * 128,
        }
    )
    for i in range(file.n_layers):
        file.norms(i, "attn_norm", "post_attention_norm")
        if (i + 1) % 4 and i < n_layers:
            file.delta_net(i, key_heads=16, heads=value_heads, head_dim=128, taps=4)
        else:
            file.attention(i, gated=True)
        file.feed_forward(i, ffn_size)
    if n_layers < file.n_layers:
        file.settings({"nextn_predict_layers": 1})
        file.norms(n_layers, "nextn.enorm", "nextn.hnorm", "nextn.shared_head_norm")
        file.matrix(n_layers, "nextn.eh_proj", file.width, 2 * file.width)
    return file


def gemma(out: Path) -> ShapedFile:
    """Gemma 3 1B. Its width is no multiple of 256, so most of its matrices are Q5_0."""
    file = ShapedFile(out, "gemma3", n_layers=26, width=1152)
    file.heads(4, 1, 256)
    file.vocabulary(262144, tied=True)
    file.settings(
        {
            "context_length": 32768,
            "feed_forward_length": 6912,
            "rope.freq_base": 1e6,
            "attention.sliding_window": 512,
        }
    )
    for i in range(file.n_layers):
        file.norms(i, "attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
        file.attention(i)
        file.feed_forward(i, 6912)
    return file


def moe(out: Path) -> ShapedFile:
    """Qwen3-30B-A3B with 6 of its 48 layers."""
    file = ShapedFile(out, "qwen3moe", n_layers=6, width=2048)
    file.heads(32, 4, 128)
    file.vocabulary(151936, tied=False)
    file.settings(
        {
            "context_length": 40960,
            "feed_forward_length": 6144,
            "rope.freq_base": 1e6,
            "expert_count": 128,
            "expert_used_count": 8,
            "expert_feed_forward_length": 768,
        }
    )
    for i in range(file.n_layers):
        file.norms(i, "attn_norm", "ffn_norm")
        file.attention(i)
        file.feed_forward(i, 768, n_experts=128)
    return file


def gpt_oss(out: Path) -> ShapedFile:
    """gpt-oss-20b with 3 of its 24 layers, as it is published: MXFP4 experts, and else Q8_0."""
    file = ShapedFile(out, "gpt-oss", n_layers=3, width=2880, recipe="Q8_0")
    file.heads(64, 8, 64)
    file.vocabulary(201088, tied=False)
    file.settings(
        {
            "context_length": 131072,
            "feed_forward_length": 2880,
            "rope.freq_base": 1.5e5,
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": 32.0,
            "rope.scaling.original_context_length": 4096,
            "attention.sliding_window": 128,
            "expert_count": 32,
            "expert_used_count": 4,
            "expert_feed_forward_length": 2880,
        }
    )
    shapes = {"q": (4096, 2880), "k": (512, 2880), "v": (512, 2880), "output": (2880, 4096)}
    for i in range(file.n_layers):
        file.norms(i, "attn_norm", "post_attention_norm")
        for role, shape in shapes.items():
            file.matrix(i, f"attn_{role}", *shape)
            file.dense(f"blk.{i}.attn_{role}.bias", shape[0], mean=0)
        file.dense(f"blk.{i}.attn_sinks.weight", 64)
        file.dense(f"blk.{i}.ffn_gate_inp.weight", 32, 2880, mean=0, spread=2880**-0.5)
        file.dense(f"blk.{i}.ffn_gate_inp.bias", 32, mean=0)
        for role in ("gate", "up", "down"):
            file.mxfp4_experts(i, f"ffn_{role}_exps", 32, 2880, 2880)
    return file


def granite_h(out: Path) -> ShapedFile:
    """Granite 4.0-H 1B, with a vocabulary of 151936 in place of 100352, to hold the tokenizer."""
    file = ShapedFile(out, "granitehybrid", n_layers=40, width=1536)
    n_kv_heads = [4 if i % 10 == 5 else 0 for i in range(file.n_layers)]
    file.heads(12, n_kv_heads, 128)
    file.vocabulary(151936, tied=True)
    file.settings(
        {
            "context_length": 131072,
            "feed_forward_length": 4096,
            "embedding_scale": 12.0,
            "residual_scale": 0.22,
            "logit_scale": 6.0,
            "attention.scale": 1 / 128,
            "rope.scaling.finetuned": False,
            "ssm.conv_kernel": 4,
            "ssm.group_count": 1,
            "ssm.time_step_rank": 48,
            "ssm.state_size": 128,
            "ssm.inner_size": 3072,
        }
    )
    for i in range(file.n_layers):
        file.norms(i, "attn_norm", "ffn_norm")
        if n_kv_heads[i]:
            file.attention(i, normed=False)
        else:
            file.mamba2(i, heads=48, inner=3072, state_size=128, taps=4)
        file.feed_forward(i, 4096)
    return file


SHAPES = {
    shape.__name__: shape
    for shape in (qwen35, qwen35_mtp, qwen35_4b_mtp, gemma, moe, granite_h, gpt_oss)
}

if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    SHAPES[args.shape](args.out).write()
