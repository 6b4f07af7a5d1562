"""`skainet rerank`."""

from pathlib import Path
from typing import Any

import click

from skainet_cli.options import POSITIVE, ModelSpec, json_option, model_options_named
from skainet_cli.retrieval.corpus import corpus_options, open_corpus
from skainet_cli.terminal import one_line, print_json, say


@click.command()
@model_options_named("backend", "threads", "context", "quantize")
@click.argument("query")
@click.argument("documents", metavar="[DOCUMENT]...", nargs=-1)
@corpus_options
@click.option("-n", "--top-n", type=POSITIVE, metavar="N", help="Print only the best N.")
@click.option("--prompt-name", metavar="NAME", help="One of the model's prompts, for the query.")
@click.option("--truncate", is_flag=True, help="Cut a query and document that are too long.")
@json_option
def rerank(
    spec: ModelSpec,
    query: str,
    documents: tuple[str, ...],
    input_path: Path | None,
    field: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Order documents by how well they answer a query, with a reranker.

    Without DOCUMENT or --input, each line of stdin that is not blank is a document. The best is
    printed first: its score, its index from 0 and its text, with tabs between them.

    \b
    Example:
      skainet rerank cross-encoder/ms-marco-MiniLM-L6-v2 "Who purrs?" "Dogs bark." "Cats purr."
    """
    with open_corpus(documents, input_path, field) as corpus:
        texts = list(corpus.texts)
    contents = [text.content for text in texts]
    with spec.load() as model, corpus.naming_lines(texts):
        ranking = model.rerank(query, contents, **options)
    if as_json:
        print_json(
            [{"index": r.index, "score": r.score, "document": contents[r.index]} for r in ranking]
        )
        return
    for ranked in ranking:
        say(f"{ranked.score:.6g}\t{ranked.index}\t{one_line(contents[ranked.index])}")
