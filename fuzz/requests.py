"""A request for each route of the server, which uses many of its fields, and their parts."""

import json

from server.scripted import ARGUMENTS, WEATHER
from tiny import photos

SCHEMA = {
    "type": "object",
    "properties": {
        "a": {"type": "array", "items": {"$ref": "#/$defs/n"}, "maxItems": 2},
        "b": {"anyOf": [{"type": "string", "pattern": "^a+$"}, {"enum": [1, None]}]},
    },
    "required": ["a"],
    "additionalProperties": False,
    "$defs": {"n": {"type": "number", "minimum": 0, "multipleOf": 2}},
}
FORMAT = {"type": "json_schema", "json_schema": {"name": "x", "schema": SCHEMA, "strict": True}}
OPTIONS = {
    "temperature": 0.5,
    "top_p": 0.9,
    "top_k": 4,
    "min_p": 0.1,
    "seed": 3,
    "max_tokens": 4,
    "stop": ["there", "\n"],
    "repetition_penalty": 1.1,
    "presence_penalty": 0.5,
    "frequency_penalty": 0.5,
    "logit_bias": {"65": 2},
    "logprobs": True,
    "top_logprobs": 2,
    "prompt_logprobs": 1,
    "json_schema": SCHEMA,
    "regex": "[a-c]{2}",
    "cache_salt": "a",
    "n": 2,
}
TOOLS = [{"type": "function", "function": WEATHER}]
_CALL = {"name": "weather", "arguments": json.dumps(ARGUMENTS)}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Rain?"}], "name": "a"},
    {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": _CALL}]},
    {"role": "tool", "tool_call_id": "c", "content": "No."},
]

_PICTURE = photos.photo(0, size=(4, 4))
_DIGITS, _URL = photos.in_base64(_PICTURE), photos.data_url(_PICTURE)
_TEXT, _HI = {"type": "text", "text": "Hi"}, [{"role": "user", "content": "Hi"}]


def _seeing(part):
    return [{"role": "user", "content": [part]}]


_BLOCKS = [
    {"role": "user", "content": [_TEXT, {"type": "document", "source": _TEXT | {"data": "A."}}]},
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Hm.", "signature": ""},
            {"type": "tool_use", "id": "c", "name": "weather", "input": ARGUMENTS},
        ],
    },
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": [_TEXT]}]},
]
_ANTHROPIC = {
    "model": "caller",
    "system": [_TEXT],
    "messages": _BLOCKS,
    "tools": [{"name": "weather", "input_schema": SCHEMA, "strict": True}],
    "tool_choice": {"type": "tool", "name": "weather"},
    "metadata": {"user_id": "a"},
}
_ITEMS = [
    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Rain?"}]},
    {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]},
    {"type": "function_call", "call_id": "c", **_CALL},
    {"type": "function_call_output", "call_id": "c", "output": "No."},
]
_OLLAMA_CALL = {"function": {"name": "weather", "arguments": ARGUMENTS}}
_OLLAMA_MESSAGES = [
    *_HI,
    {"role": "assistant", "thinking": "Hm.", "tool_calls": [_OLLAMA_CALL]},
    {"role": "tool", "tool_name": "weather", "content": "No."},
]
_DOCUMENTS = {"query": "Who?", "documents": ["A cat.", {"text": "Dogs"}], "top_n": 1}

BODIES = {
    "/v1/chat/completions": [
        {"model": "caller", "messages": MESSAGES, "tools": TOOLS, "tool_choice": "auto"},
        {"model": "caller", "messages": _HI, "tools": TOOLS, "tool_choice": TOOLS[0]},
        {"model": "plain", "messages": _HI, "response_format": FORMAT, "logprobs": True},
        {"model": "thinker", "messages": _HI, "chat_template_kwargs": {"enable_thinking": True}},
        {"model": "thinker", "messages": _HI, "reasoning_effort": "low", "n": 2},
        {"model": "sees", "messages": _seeing({"type": "image_url", "image_url": {"url": _URL}})},
    ],
    "/v1/completions": [
        {"model": "plain", "prompt": ["Hi", [65, 66]], "echo": True, "logprobs": 2},
        {
            "model": "plain",
            "prompt": "Hi",
            "suffix": "!",
            "stream_options": {"include_usage": True},
        },
    ],
    "/v1/responses": [
        {"model": "caller", "input": _ITEMS, "tools": [{"type": "function", **WEATHER}]},
        {"model": "plain", "input": "Hi", "text": {"format": FORMAT | FORMAT["json_schema"]}},
        {"model": "thinker", "input": "Hi", "instructions": "Go.", "reasoning": {"effort": "low"}},
        {"model": "sees", "input": _seeing({"type": "input_image", "image_url": _URL})},
    ],
    "/v1/messages": [
        _ANTHROPIC,
        {"model": "thinker", "messages": _HI, "thinking": {"type": "enabled", "budget_tokens": 9}},
        {"model": "sees", "messages": _seeing({"type": "image", "source": {"data": _DIGITS}})},
    ],
    "/v1/messages/count_tokens": [_ANTHROPIC],
    "/api/chat": [
        {"model": "caller", "messages": _OLLAMA_MESSAGES, "tools": TOOLS},
        {"model": "thinker", "messages": _HI, "think": True, "format": SCHEMA, "keep_alive": "5m"},
        {"model": "sees", "messages": [_HI[0] | {"images": [_DIGITS]}]},
    ],
    "/api/generate": [
        {"model": "plain", "prompt": "Hi", "system": "Go.", "context": list(b'["a","b"]')},
        {"model": "plain", "prompt": "Hi", "raw": True, "options": {"num_predict": 3, "top_k": 2}},
        {"model": "sees", "prompt": "Hi", "images": [_DIGITS]},
    ],
    "/completion": [{"model": "plain", "prompt": "Hi", "n_predict": 3, "n_probs": 0}],
    "/infill": [
        {"model": "plain", "input_prefix": "a", "input_suffix": "b", "input_extra": [_TEXT]}
    ],
    "/tokenize": [{"content": "Hi é", "add_special": True, "with_pieces": True}],
    "/detokenize": [{"tokens": [65, 200, 257]}],
    "/v1/embeddings": [{"input": ["A cat.", [2, 9, 3]], "dimensions": 7, "prompt_name": "query"}],
    "/api/embed": [{"input": "A cat.", "truncate": True, "dimensions": 7}],
    "/api/embeddings": [{"prompt": "A cat."}],
    "/api/show": [{"model": "plain", "verbose": True}],
    "/v1/rerank": [_DOCUMENTS | {"return_documents": True, "rank_fields": ["text"]}],
    "/v2/rerank": [_DOCUMENTS | {"max_tokens_per_doc": 2}],
    "/markdown": [{"text": "# A\n\n[b](c) `d`\n\n|e|\n|-|\n|f|"}],
}
OTHER_FIELDS = {
    "continue_final_message": True,
    "add_generation_prompt": False,
    "parallel_tool_calls": False,
    "functions": [WEATHER],
    "function_call": {"name": "weather"},
    "previous_response_id": "resp_1",
    "include": ["message.output_text.logprobs"],
    "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
    "encoding_format": "base64",
    "parse_special": False,
}


def strict_json(text):
    """Parse JSON as other languages do, with no NaN or Infinity."""

    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(text, parse_constant=refuse)
