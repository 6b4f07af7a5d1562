"""The OpenAI-compatible HTTP server and its chat page. It needs the extra `serve`."""
