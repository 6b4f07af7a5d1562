"""A model's own drafters: small networks that predict from its hidden state and its next token."""
