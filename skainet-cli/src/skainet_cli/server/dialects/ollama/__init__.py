"""Ollama's API, under /api."""

from skainet_cli.server.dialects.ollama import answers, embeddings, models

ROUTERS = (answers.router, embeddings.router, models.router)
