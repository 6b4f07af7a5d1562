"""Targets for the files of `embed`, `rerank` and `batch`: JSON Lines, JSON, tables and text."""

import csv
import io
import json

import skainet
from fuzz import requests
from fuzz.edits import TEXTS, edited_bytes, edited_text, edited_tree
from skainet_cli.entries.file import EntryFile
from skainet_cli.jobs import local
from skainet_cli.jobs.fields import LAYOUT
from skainet_cli.jobs.job import Job
from skainet_cli.options import ModelSpec
from skainet_cli.retrieval.corpus import open_corpus
from tiny import fixed_reply

_SEPARATORS = {".csv": ",;|", ".tsv": "\t"}
_SUFFIXES = (".jsonl", ".json", *_SEPARATORS)
_PLAIN = [text for text in TEXTS if len(text) < 9 and text not in ("\ud800", "\r", "\0")]


def _text_of(entries, suffix, draw):
    if suffix == ".txt":
        return "".join(f"{next(iter(entry.values()))}\n" for entry in entries)
    as_ascii = draw.chance(0.5)
    if suffix == ".jsonl":
        return "\n".join(json.dumps(entry, ensure_ascii=as_ascii) for entry in entries)
    if suffix == ".json":
        return json.dumps(entries, ensure_ascii=as_ascii, indent=draw.choice([None, 2]))
    table = csv.DictWriter(
        file := io.StringIO(),
        list(dict.fromkeys(key for entry in entries for key in entry)),
        delimiter=draw.choice(_SEPARATORS[suffix]),
        quoting=draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        lineterminator="\n",
    )
    table.writeheader()
    for entry in entries:
        table.writerow({k: v if isinstance(v, str) else json.dumps(v) for k, v in entry.items()})
    return file.getvalue()


def _write(path, entries, draw):
    """Save the entries as some program might. Return whether the file was left undamaged."""
    text = _text_of(entries, path.suffix, draw).replace("\n", draw.choice(["\n", "\r\n"]))
    encoding = draw.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"])
    damage = draw.choice([None, None, "text", "bytes"])
    draw.note(path.name, encoding, text)
    data = (edited_text(text, draw) if damage == "text" else text).encode(encoding, "surrogatepass")
    path.write_bytes(edited_bytes(data, draw) if damage == "bytes" else data)
    return not damage


def corpora(folder):
    """Texts are read back as they were written, whatever they hold."""

    def check(draw):
        path = folder / f"in{draw.choice([*_SUFFIXES, '.txt'])}"
        words = [word for word in _PLAIN if word != "\n" or path.suffix != ".txt"]
        texts = ["".join(draw.sample([*draw.choices(words, k=4), "cat"], 5)) for _ in range(3)]
        others = draw.choice([{}, {"id": 1}])
        is_whole = _write(path, [{"text": text} | others for text in texts], draw)
        with open_corpus((), path, None) as corpus:
            found = [text.content for text in corpus.texts]
        assert len(found) == corpus.count
        if is_whole and not texts[0].startswith("\ufeff"):
            assert found == texts, found

    yield check


def jobs(folder):
    """Each line gets one record of strict JSON, which is an answer or an error."""
    source = fixed_reply.write_model("qwen3", "Hello", folder / "model")
    spec = ModelSpec(str(source), {"threads": 1, "context": 1024})
    job = Job(spec, skainet.fingerprint(source), {"max_tokens": 3}, False, None, folder)
    seeds = [
        {"prompt": "Hi", "id": 7, "system": "Be brief.", "note": [1]},
        {"prompt": "Hi", "max_tokens": 2},
        {"messages": requests.MESSAGES, "tools": requests.TOOLS},
        {"custom_id": "a", "body": {"messages": requests.MESSAGES[:2], "top_logprobs": 2}},
    ]
    extras = requests.OPTIONS | {"response_format": requests.FORMAT, "images": ["a.png"]}
    extras |= {"reasoning": "low", "template_kwargs": {"a": 1}, "tool_choice": "required"}

    def check(draw):
        path = folder / f"in{draw.choice(_SUFFIXES)}"
        _write(path, [edited_tree(draw.choice(seeds), draw, extras) for _ in range(3)], draw)
        lines = EntryFile(path, LAYOUT)
        records = list(map(requests.strict_json, local.records_from(model, job, lines)))
        assert [record["index"] for record in records] == list(range(len(lines)))
        assert all(("text" in record) != ("error" in record) for record in records)
        for line, record in zip(lines, records, strict=True):
            job.should_redo(line, record)

    with job.load() as model:
        yield check
