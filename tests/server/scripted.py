"""Models whose replies are known, so that a dialect's every field can be checked."""

from safetensors.numpy import load_file, save_file

from tiny import chat, fixed_reply

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
GREETING = "Hello there. Goodbye."
THOUGHT = "Let me see."
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "The weather in a city.", "parameters": SCHEMA}
ARGUMENTS = {"city": "Zürich"}
RESULT, ANSWER = "Sunny!", "Y"
"""`caller` calls `weather` until its prompt ends with this result, and then gives this answer."""

_CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Zürich"}}\n</tool_call>'
_REPEAT_RESULT = "{% if messages[-1].role == 'tool' %}{{ messages[-1].content }}{% endif %}"
_EFFORT = "{% for m in messages %}{{ m.content }}\n{% endfor %}{{ reasoning_effort or '' }}:"
_INFILL = "{# <|fim_prefix|><|fim_suffix|><|fim_middle|> #}"


def write_models(root):
    """Their folders, by name."""
    qwen2 = chat.template("qwen2")
    scripts = {
        "plain": (qwen2 + _INFILL, GREETING),
        "thinker": ("qwen3", f"<think>\n{THOUGHT}\n</think>\n\n{GREETING}"),
        "caller": (qwen2 + _REPEAT_RESULT, _CALL),
        "twice": (qwen2, f"I will ask.\n{_CALL}\n{_CALL}"),
        "repeater": (qwen2, "[1, 1]"),
        "effort": (_EFFORT, GREETING),
    }
    folders = {
        name: fixed_reply.write_model(*script, root / name) for name, script in scripts.items()
    }
    _answer_after_the_result(folders["caller"] / "model.safetensors")
    return folders


def _answer_after_the_result(path):
    weights = load_file(path)
    table, head = weights["model.embed_tokens.weight"], weights["lm_head.weight"]
    table[ord(RESULT[-1]), :3], head[ord(ANSWER), 2] = (0, 0, 1), 9
    table[ord(ANSWER)] = table[fixed_reply.REPLY]
    save_file(weights, path)
