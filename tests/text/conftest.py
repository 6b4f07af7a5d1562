import json
import re
import shutil
from functools import cache

import pytest

import needs
import skainet
import tiny
from tiny import chat

# The name of our template for each family, and that of the published one.
TEMPLATES = {name: (name, chat.PUBLISHED[name]) for name in chat.PUBLISHED if name != "llama3"} | {
    "llama31": ("llama3", chat.PUBLISHED["llama3"]),
    "llama32": ("llama3", "meta-llama-Llama-3.2-3B-Instruct"),
}
MORE_CONTROL = ["<|python_tag|>", "<|tool_call_start|>", "<|tool_call_end|>"]
USER_DEFINED = re.compile(r"</?(?:think|tool_call|tool_response)>")


@pytest.fixture(params=TEMPLATES)
def family(request):
    """The family of each template in turn."""
    return request.param


@pytest.fixture(scope="session", params=["ours", "published"] if needs.EXPECTS_SHARED else ["ours"])
def chat_folder(request, tmp_path_factory):
    """Makes a tiny tokenizer with a template, given by family or as source, and its markers.

    A test runs with our templates, and again with the published ones where those are at hand.
    """
    tokenizers = needs.module("tokenizers")

    @cache
    def make(template, base="llama3"):
        if template in TEMPLATES:
            ours, published = TEMPLATES[template]
            template = ours if request.param == "ours" else published
        template = chat.template(template)
        source = tiny.model(base, "hf")
        folder = tmp_path_factory.mktemp("tokenizer")
        tokenizer = tokenizers.Tokenizer.from_file(str(source / "tokenizer.json"))
        tokenizer.add_special_tokens(chat.CONTROL_TOKEN.findall(template) + MORE_CONTROL)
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
def tiny_tokenizer():
    """Loads a tiny model's tokenizer from its GGUF."""
    return cache(lambda name: skainet.load_tokenizer(tiny.model(name, "model.gguf")))


@pytest.fixture(scope="session")
def published():
    """Loads a published vocabulary by its name."""
    return cache(lambda name: skainet.load_tokenizer(needs.shared("data", "vocab", f"{name}.gguf")))


@pytest.fixture
def tiny_folder(tmp_path):
    """A copy of a tiny model's tokenizer, to be changed."""
    for path in tiny.model("llama3", "hf").glob("*.json"):
        shutil.copyfile(path, tmp_path / path.name)
    return tmp_path
