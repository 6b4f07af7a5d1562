"""OpenAI's chat completions, completions, embeddings and list of models."""

from skainet_cli.server.dialects.openai import chat, completions, embeddings, models

ROUTERS = (chat.router, completions.router, embeddings.router, models.router)
