"""The beginnings of the calibration's sequences, which the model goes on from by itself."""

from itertools import zip_longest

from skainet.errors import SkainetError
from skainet.text import ChatFormat, Tokenizer

# fmt: off
_REQUESTS = (
    "Why do some birds migrate while others stay?",
    "Write a Python function that merges overlapping intervals.",
    "A tank holds 840 litres and loses 12% a day. How much is left after 3 days?",
    "I had a row with my sister and feel awful. What should I say to her?",
    "Tell a short story about a night watchman.",
    "Give me JSON for three books, with title, year and price.",
    "Explique la différence entre le climat et la météo.",
    "Compare renting and buying a flat, as a table.",
    "My SQL query with two joins is slow. How do I find out why?",
    "请介绍一下长城的历史。",
    "Draft an email that asks a supplier for a refund.",
    "What led to the fall of the Ottoman Empire?",
    "Show how to read a file line by line in JavaScript.",
    "How do I make a lentil soup?",
    "Prove that the square root of 2 is irrational.",
    "hi! who are you?",
)
_PROSE = (
    "The treaty was signed in 1648, after",
    '"You said you would be back by Tuesday," she',
    "Abstract. We measure the effect of",
    "LONDON, 4 March - Shares fell sharply on",
    "Die Stadt liegt am Ufer des",
    "Section 7. The tenant shall",
    "I've had this bike for two years now, and honestly",
    "Enzymes are proteins that",
    "It was a truth that nobody in the village, least of all the",
    "La economía de la región depende de",
    "Theorem 2. Let $f(x) = \\sum_{n=1}^{N}",
    "Symptoms usually begin 2 to 5 days after",
    "With ten minutes left in the second half,",
    "Москва является",
    "Philosophers have long disagreed about whether",
    "The album, released in 1997, was",
    "東京は日本の",
    "Day 3: we took the early train to",
    "Q: How does a transistor work?\nA:",
    "O wind of the evening,\n",
    "Our company was founded to",
    "| Country | Population | Area |\n|",
    "The river rises in the mountains of",
    "Teachers can help their students by",
)
_CODE = (
    "import os\nimport sys\n\n\ndef",
    "#include <stdio.h>\n#include <stdlib.h>\n\nstatic int",
    "## Installation\n\n",
    "class Parser:\n    def __init__(self,",
    "export async function",
    "#!/bin/sh\nset -e\n\nfor",
    "    for (int i = 0; i <",
    '{\n  "name":',
    "NAME\n       sort - ",
    "        if not isinstance(",
    '<div class="',
    "use std::collections::HashMap;\n\npub fn",
    "SELECT c.name, COUNT(",
    "import numpy as np\n\n# Compute the",
    "The function returns an error if the",
    "public class",
)
# fmt: on


def openings(tokenizer: Tokenizer) -> list[list[int]]:
    """Prose, code and chat by turns, so that any first few are varied too."""
    chat = ChatFormat(tokenizer)

    def request(text: str) -> list[int]:
        try:
            return chat.prompt([{"role": "user", "content": text}]).ids
        except SkainetError:  # it has no template, or one that wants more than a message
            return tokenizer.encode(text)

    kinds = map(tokenizer.encode, _PROSE), map(tokenizer.encode, _CODE), map(request, _REQUESTS)
    return [ids for turn in zip_longest(*kinds) for ids in turn if ids]
