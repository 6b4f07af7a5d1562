"""LoRA adapters with random weights: written by hand, or made by peft with the outputs it gives."""

import json

import numpy as np

import needs
from tiny.checkpoints import write_safetensors


def write(folder, shapes, **settings):
    """Write a LoRA of rank 2 for modules of the shapes (outputs, inputs); return its tensors."""
    rng, tensors = np.random.default_rng(0), {}
    for module, (n_outputs, n_inputs) in shapes.items():
        for part, shape in {"A": (2, n_inputs), "B": (n_outputs, 2)}.items():
            values = rng.normal(0, 0.1, shape).astype(np.float32)
            tensors[f"base_model.model.{module}.lora_{part}.weight"] = values
    folder.mkdir(exist_ok=True)
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, **settings}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    write_safetensors(tensors, folder / "adapter_model.safetensors")
    return tensors


def train(base, folder, ids, auto_class="AutoModelForCausalLM", n_vocab=None, **settings):
    """Have peft save an adapter as if it were trained, and return the outputs that peft gives."""
    peft, torch, transformers = map(needs.module, ("peft", "torch", "transformers"))
    torch.manual_seed(0)
    model = getattr(transformers, auto_class).from_pretrained(
        base, dtype=torch.float32, attn_implementation="eager"
    )
    if n_vocab:
        model.resize_token_embeddings(n_vocab, mean_resizing=False)
    model = peft.get_peft_model(model, peft.LoraConfig(**{"r": 4, "lora_alpha": 6} | settings))
    with torch.no_grad():
        for parameter in model.eval().parameters():
            if parameter.requires_grad:
                parameter += 0.03 * torch.randn_like(parameter)
        model.save_pretrained(folder)
        return model(input_ids=torch.tensor(ids).long()[None], use_cache=False)[0][0].numpy()
