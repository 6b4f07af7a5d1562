"""Tries tools on a chat template. As a program, it reports on each template that it is given.

python tests/tiny/tool_support.py llama.cpp/models/templates/*.jinja
"""

import json
import random
import re
import sys
from pathlib import Path

import jsonschema
import llguidance
from gguf.vocab import bytes_to_unicode

import skainet
from skainet.formats.vocabulary import from_gguf
from skainet.text import ChatFormat
from skainet.text.chat.template import Template
from skainet.text.constraints.grammar import grammar_tokenizer
from skainet.text.tokens.detokenizer import Detokenizer

CONTROL = re.compile(r"<[|｜][\w▁:\"]+[|｜]?>|<\w+\|>|\[/?[A-Z_]{4,}\]|｜DSML｜")
TYPES = {"city": "string", "code": "string", "days": "integer", "exact": "boolean"}
PROPERTIES = {key: {"type": kind, "description": f"About {key}."} for key, kind in TYPES.items()}
PROPERTIES["hours"] = {"type": "array", "items": {"type": "integer"}, "description": "Hours."}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Looks.", "parameters": SCHEMA}}
    for name in ("weather", "weather_now")
]
CALLS = [
    ("weather_now", {"city": "Å <b>\ny", "code": "007", "days": 2, "exact": True, "hours": [1]}),
    ("weather", {"city": "Oslo"}),
]
QUESTION = {"role": "user", "content": "Is it warm?"}


def byte_tokenizer(template):
    """The 256 bytes, and the template's markers as control tokens."""
    control = ["<s>", "</s>", *sorted(set(CONTROL.findall(template)))]
    keys = {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": [*bytes_to_unicode().values(), *control],
        "token_type": [1] * 256 + [3] * len(control),
        "merges": [],
        "bos_token_id": 256,
        "eos_token_id": 257,
    }
    metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    return skainet.Tokenizer(from_gguf(metadata | {"tokenizer.chat_template": template}))


def history(calls):
    made = [
        {"id": f"call0000{n}", "type": "function", "function": {"name": name, "arguments": given}}
        for n, (name, given) in enumerate(calls)
    ]
    results = [{"role": "tool", "tool_call_id": c["id"], "content": "Balmy"} for c in made]
    return [QUESTION, {"role": "assistant", "content": "", "tool_calls": made}, *results]


def written_calls(template, form, calls):
    """The calls as the template writes them, or None if it does not write them all."""
    variables = {
        "messages": history(calls)[:2],
        "tools": TOOLS,
        "bos_token": "",
        "eos_token": "</s>",
    }
    text = Template(template).try_render(variables, 9999) or ""
    turn = text.rpartition(QUESTION["content"])[2]
    if turn.count("weather") < len(calls):
        return None
    end = turn.rindex(form.closer) + len(form.closer) if form.closer else None
    end = end or list(re.finditer(r"}\]?(<\|tool_call:end\|>)?", turn))[-1].end()
    return turn[turn.index(form.bare_start or form.opener) : end]


def parsed(tokenizer, prompt, ids):
    """The calls and the text of a reply that comes a token at a time."""
    parser = prompt.parser(has_call_grammar=prompt.constrains_calls)
    for piece in map(Detokenizer(tokenizer, markers=prompt.markers).push, ids):
        parser.push(piece)
    parser.finish()
    found = [call.to_openai()["function"] for call in parser.tool_calls]
    return [(f["name"], json.loads(f["arguments"])) for f in found], parser.content.strip()


def allows(tokenizer, grammar, reply):
    """Whether a grammar takes the whole of a reply."""
    guide = grammar_tokenizer(tokenizer, tokenizer.size, tokenizer.eos_ids)
    matcher = llguidance.LLMatcher(guide, grammar, log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    ids = tokenizer.encode_parts(tokenizer.control.split(reply), continues=True)
    return matcher.consume_tokens(ids) and matcher.is_accepting()


def check_reply(tokenizer, reply, calls):
    """The reply is parsed to exactly these calls, with and without a grammar, which allows it."""
    guide = grammar_tokenizer(tokenizer, tokenizer.size, tokenizer.eos_ids)
    for choice in "auto", "required":
        prompt = ChatFormat(tokenizer).prompt([QUESTION], tools=TOOLS, tool_choice=choice)
        thought = prompt._reasoning
        text = (thought.closer if thought and thought.is_open else "") + reply
        ids = tokenizer.encode(text, add_bos=False, special=True)
        assert parsed(tokenizer, prompt, ids) == (calls, ""), reply
    matcher = llguidance.LLMatcher(guide, prompt.grammar(), log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    check_forced(tokenizer, guide, prompt)
    return matcher.consume_tokens(ids) and matcher.is_accepting()


def check_forced(tokenizer, guide, prompt):
    """A model that writes at random under the grammar makes valid calls."""
    rng, ids = random.Random(0), []
    matcher = llguidance.LLMatcher(guide, prompt.grammar())
    ends = [prompt._reasoning.closer] if prompt._reasoning else []
    ends += [*re.findall(r"</[^>]+>", getattr(prompt._calls, "parameter", "")), "</parameter>"]
    ends = [tokenizer.encode(end, add_bos=False, special=True) for end in ends]
    ends += [[token] for token in (*tokenizer.eos_ids, *b'"}]')]
    while not matcher.is_stopped():
        allowed = [token for token, bias in enumerate(matcher.compute_logit_bias()) if bias]
        whole = [end for end in ends if matcher.validate_tokens(end) == len(end)]
        tokens = rng.choice(whole) if whole and rng.random() < 0.4 else [rng.choice(allowed)]
        assert matcher.consume_tokens(tokens), matcher.get_error()
        ids += tokens
    calls, text = parsed(tokenizer, prompt, ids)
    assert calls, text
    for _, arguments in calls:
        jsonschema.validate(arguments, SCHEMA)


def support(template):
    """Check that tools work. Returns "own" or "fallback", and whether the grammar is as wide."""
    tokenizer = byte_tokenizer(template)
    prompt = ChatFormat(tokenizer).prompt(history(CALLS), tools=TOOLS)
    shown = tokenizer.decode(prompt.ids)
    assert all(word in shown for word in ("About days.", "Oslo", "Balmy", "Is it warm?"))
    if "You can call these functions:\n<tools>" in shown:
        call = json.dumps({"name": CALLS[0][0], "arguments": CALLS[0][1]}, ensure_ascii=False)
        return "fallback", check_reply(tokenizer, f"<tool_call>\n{call}\n</tool_call>", CALLS[:1])
    replies = [(written_calls(template, prompt._calls, c), c) for c in (CALLS[:1], CALLS)]
    return "own", [check_reply(tokenizer, reply, calls) for reply, calls in replies if reply]


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        try:
            print(path.stem, *support(path.read_text(encoding="utf-8")))
        except (skainet.TemplateError, AssertionError, ValueError) as error:
            print(path.stem, "FAILS", repr(error)[:300])
