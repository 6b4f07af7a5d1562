import json
import re
import shutil
from functools import cache

import pytest

import needs
import skainet

TEMPLATES = {
    "smollm3": "HuggingFaceTB-SmolLM3-3B",
    "lfm2": "LFM2.5-Instruct",
    "qwen2": "Qwen-Qwen2.5-7B-Instruct",
    "qwen3": "Qwen-Qwen3-0.6B",
    "qwen35": "Qwen3.5-4B",
    "deepseek": "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B",
    "gemma2": "google-gemma-2-2b-it",
    "gemma4": "google-gemma-4-31B-it",
    "llama31": "meta-llama-Llama-3.1-8B-Instruct",
    "llama32": "meta-llama-Llama-3.2-3B-Instruct",
    "phi3": "microsoft-Phi-3.5-mini-instruct",
    "mistral": "mistralai-Mistral-Nemo-Instruct-2407",
}
CONTROL = re.compile(r'<[|｜][\w▁"]+[|｜]?>|<\w+\|>|<\w+_of_turn>|\[/?[A-Z_]{4,}\]')
MORE_CONTROL = ["<|python_tag|>", "<|tool_call_start|>", "<|tool_call_end|>"]
USER_DEFINED = re.compile(r"</?(?:think|tool_call|tool_response)>")


@pytest.fixture(params=TEMPLATES)
def family(request):
    """Each of the published templates in turn."""
    return request.param


@pytest.fixture(scope="session")
def chat_folder(tmp_path_factory):
    """Makes a tiny tokenizer with a template, given by family or as source, and its markers."""
    tokenizers = needs.module("tokenizers")

    @cache
    def make(template, base="llama3"):
        if template in TEMPLATES:
            path = needs.shared("data", "templates", TEMPLATES[template] + ".jinja")
            template = path.read_text(encoding="utf-8")
        source = needs.shared("data", "tiny-models", base, "hf")
        folder = tmp_path_factory.mktemp("tokenizer")
        tokenizer = tokenizers.Tokenizer.from_file(str(source / "tokenizer.json"))
        tokenizer.add_special_tokens(CONTROL.findall(template) + MORE_CONTROL)
        tokenizer.add_tokens(USER_DEFINED.findall(template))
        settings = json.loads((source / "tokenizer_config.json").read_text())
        if "bos_token" not in template:
            tokenizer.post_processor = tokenizers.processors.ByteLevel()
            settings["add_bos_token"] = False
        tokenizer.save(str(folder / "tokenizer.json"))
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
        (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
        return folder

    return make


@pytest.fixture(scope="session")
def chat_tokenizer(chat_folder):
    return cache(lambda *args: skainet.load_tokenizer(chat_folder(*args)))


@pytest.fixture(scope="session")
def published():
    """Loads a published vocabulary by its name."""
    return cache(lambda name: skainet.load_tokenizer(needs.shared("data", "vocab", f"{name}.gguf")))


@pytest.fixture
def tiny_folder(tmp_path):
    """A copy of a tiny model's tokenizer, to be changed."""
    for path in needs.shared("data", "tiny-models", "llama3", "hf").glob("*.json"):
        shutil.copyfile(path, tmp_path / path.name)
    return tmp_path
