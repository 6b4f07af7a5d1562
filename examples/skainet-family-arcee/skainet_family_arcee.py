"""Arcee's AFM: a Llama whose MLP has a squared ReLU and no gate."""

from skainet.architectures import DecoderHParams, Family, GGUFLayout, HFLayout, Outputs, hf
from skainet.architectures.blocks import embed_tokens, lm_head, mlp, rms_norm, self_attention


def forward(net):
    hp = DecoderHParams(net, activation="relu2")
    x, table = embed_tokens(net, hp.n_vocab, hp.width)
    for i in hp.layers:
        blk = f"blk.{i}"
        h = rms_norm(net, x, f"{blk}.attn_norm", hp.eps)
        x = net.add(x, self_attention(net, h, blk, hp.attention(i), hp.rope))
        h = rms_norm(net, x, f"{blk}.ffn_norm", hp.eps)
        x = net.add(x, mlp(net, h, blk, hp.ffn_size(i), hp.activation))
    x = rms_norm(net, x, "output_norm", hp.eps)
    return Outputs(x, lm_head(net, x, table))


def translate(config):
    return hf.decoder_keys(config, activation="relu2")


DEFAULTS = {"max_position_embeddings": 4096, "rms_norm_eps": 1e-5}
FAMILIES = [
    Family(
        "arcee",  # general.architecture in a GGUF
        forward,
        hf=[HFLayout(model_types=["arcee"], defaults=DEFAULTS, translate=translate)],
        gguf=GGUFLayout(rope_pairing="neighbours"),
    )
]
