"""Chat templates: ours, each with the format and the quirks of a family, and the published ones."""

import json
import re
from pathlib import Path

import needs

HERE = Path(__file__).parent
TEMPLATES = sorted(path.stem for path in HERE.glob("templates/*.jinja"))
# The published template, in ../shared, whose format and quirks each of ours has.
PUBLISHED = {
    "deepseek": "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B",
    "gemma2": "google-gemma-2-2b-it",
    "gemma4": "google-gemma-4-31B-it",
    "lfm2": "LFM2.5-Instruct",
    "llama3": "meta-llama-Llama-3.1-8B-Instruct",
    "mistral": "mistralai-Mistral-Nemo-Instruct-2407",
    "phi3": "microsoft-Phi-3.5-mini-instruct",
    "qwen2": "Qwen-Qwen2.5-7B-Instruct",
    "qwen3": "Qwen-Qwen3-0.6B",
    "qwen35": "Qwen3.5-4B",
    "smollm3": "HuggingFaceTB-SmolLM3-3B",
}
PUBLISHED_TEMPLATES = [*PUBLISHED.values(), "meta-llama-Llama-3.2-3B-Instruct"]
CONTROL_TOKEN = re.compile(r'<[|｜][\w▁"]+[|｜]?>|<\w+\|>|<\w+_of_turn>|\[/?[A-Z_]{4,}\]')

# Small cases of the kinds that real models and clients produce.
# - replies: when the model writes `reply`, `chat("Go.", **options)` gives calls with the arguments
#   in `calls` and, if it is given, the `text`. With `or_no_call`, plain text is right too.
# - histories: every word of `shown` is in the rendered prompt.
# - schemas: `chat` takes these options.
CONVERSATIONS = json.loads((HERE / "conversations.json").read_bytes())


def template(name):
    """The source of a template, ours or a published one, by its name. Other text is returned."""
    if name in TEMPLATES:
        return (HERE / "templates" / f"{name}.jinja").read_text(encoding="utf-8")
    if name in PUBLISHED_TEMPLATES:
        return needs.shared("data", "templates", f"{name}.jinja").read_text(encoding="utf-8")
    return name
