"""Chat prompts: checking messages, and rendering them through a model's template."""
