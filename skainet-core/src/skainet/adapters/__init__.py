"""PEFT LoRA adapters, which `convert` merges into their base model."""
