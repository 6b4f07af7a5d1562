"""Rewrite the references of `heads.py` from transformers: `python tests/tiny/record_heads.py`."""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from transformers.modeling_layers import MtpModel

sys.path.insert(0, str(Path(__file__).parent.parent))

import tiny
from tiny import heads

IDS = torch.from_numpy(heads.IDS).long()[None]


def load(folder):
    auto = transformers.AutoModelForCausalLM
    return auto.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()


def qwen_drafts(name):
    """As in llama.cpp, the head's first row has the first token and a hidden state of zeros."""
    model = load(heads.qwen(name) / "hf")
    model.config.num_mtp_layers, model.config.mtp_layer_types = 1, ["full_attention"]
    layers = model.model.layers  # the head takes after the last one, which must be of its kind
    model.model.layers = torch.nn.ModuleList(each for each in layers if hasattr(each, "self_attn"))
    head = MtpModel.from_pretrained(model).eval()
    model.model.layers = layers
    for start in heads.STARTS:
        hidden = model.model(IDS[:, :start]).last_hidden_state
        hidden = torch.cat([torch.zeros_like(hidden[:, :1]), hidden], 1)
        for end in range(start + 1, start + 1 + heads.DEPTH):
            positions = torch.arange(end)[None]
            last = head.forward_layer(0, hidden, positions, None, input_ids=IDS[:, :end])[:, -1:]
            hidden = torch.cat([hidden, last], 1)
            yield model.lm_head(last)[0, 0]


def assistant_drafts(name):
    """A sliding layer gets the keys that are in the window of the drafting position."""
    model, assistant = load(tiny.model("gemma4", "hf")), load(heads.assistant(name) / "hf")
    for start in heads.STARTS:
        outputs = model(IDS[:, :start], output_hidden_states=True, return_shared_kv_states=True)
        hidden, shared = outputs.hidden_states[-1][:, -1:], dict(outputs.shared_kv_states)
        first = 1 - model.config.sliding_window
        shared["sliding_attention"] = [each[:, :, first:] for each in shared["sliding_attention"]]
        for index in range(start, start + heads.DEPTH):
            token = model.get_input_embeddings()(IDS[:, index : index + 1])
            outputs = assistant(
                inputs_embeds=torch.cat([token, hidden], -1),
                position_ids=torch.tensor([[start]]),
                shared_kv_states=shared,
            )
            hidden = outputs.last_hidden_state
            yield outputs.logits[0, 0]


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for name in (*heads.QWENS, *heads.ASSISTANTS):
        drafts = qwen_drafts(name) if name in heads.QWENS else assistant_drafts(name)
        logits = np.float16(torch.stack(list(drafts)).numpy())
        np.savez_compressed(heads.reference_path(name), logits=logits)
        print(f"{name}: standard deviation {logits.std(dtype=float):.2f}")
