"""The protocols. Each translates its bodies to the core's requests, and has a `Writer`."""

from skainet_cli.server.dialects import anthropic, llama_server, ollama, openai, rerank, responses

ROUTERS = (
    *openai.ROUTERS,
    responses.router,
    anthropic.router,
    *ollama.ROUTERS,
    llama_server.router,
    rerank.router,
)
