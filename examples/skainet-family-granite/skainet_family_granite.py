"""IBM's Granite: a Llama with four multipliers."""

from skainet.architectures import DecoderHParams, Family, GGUFLayout, HFLayout, Outputs, hf
from skainet.architectures.blocks import embed_tokens, gated_mlp, lm_head, rms_norm, self_attention


def forward(net):
    hp = DecoderHParams(net)
    residual_scale = net.config["residual_scale"].number()

    x, table = embed_tokens(net, hp.n_vocab, hp.width, net.config["embedding_scale"].number())
    for i in hp.layers:
        blk = f"blk.{i}"
        h = rms_norm(net, x, f"{blk}.attn_norm", hp.eps)
        h = self_attention(net, h, blk, hp.attention(i), hp.rope)
        x = net.add(x, net.affine(h, residual_scale))
        h = rms_norm(net, x, f"{blk}.ffn_norm", hp.eps)
        h = gated_mlp(net, h, blk, hp.ffn_size(i), hp.activation)
        x = net.add(x, net.affine(h, residual_scale))
    x = rms_norm(net, x, "output_norm", hp.eps)
    return Outputs(x, lm_head(net, net.affine(x, 1 / net.config["logit_scale"].number()), table))


def translate(config):
    return hf.decoder_keys(config) | {
        "embedding_scale": config["embedding_multiplier"].number(1.0),
        "residual_scale": config["residual_multiplier"].number(1.0),
        "attention.scale": config["attention_multiplier"].number(1.0),
        "logit_scale": config["logits_scaling"].number(1.0),
    }


FAMILIES = [
    Family(
        "granite",  # general.architecture in a GGUF
        forward,
        hf=[HFLayout(model_types=["granite"], translate=translate)],
        gguf=GGUFLayout(rope_pairing="neighbours"),
    )
]
