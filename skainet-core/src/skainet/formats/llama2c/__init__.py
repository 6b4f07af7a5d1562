"""llama2.c's checkpoints and tokenizer files."""
