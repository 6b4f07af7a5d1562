"""Small random edits of values: bytes, text, and trees such as JSON's."""

import copy
import json

NUMBERS = [-1, 0, 1, 2, 3, 255, 2**16, 2**31 - 1, 2**31, 2**63, 10**30, 10**400]
NUMBERS += [-0.5, 1.5, 1e-40, 1e20, 1e300, float("nan"), float("inf")]
TEXTS = ["", " ", "\n", "\0", "\x1b[2J", "\ud800", "\ufeff", "\u2028", "é", "İ", "😀", "٣", "²"]
TEXTS += ["..", "a/b", "%2F", "%00", "x" * 300, "9" * 5000, "-1", "nan", "null", "F16", "U8"]
TEXTS += [*"\"'\\,;:.@#?=(){}[]<>*|\t\r", "{{", "[" * 3000, "text_config"]
VALUES = [*NUMBERS, *TEXTS[:13], None, True, False, [], [[]], [0, 0], [None], [""], {}, {"": {}}]
_WORDS = [bytes(4), b"\xff" * 4, b"\xff\xff\xff\x7f", b"\x7f\xff\xff\xff", b"\x01\0\0\0", b"\x80"]


def _spliced(data, draw, words):
    """A sequence that is cut short, or has a stretch replaced by a word or by another stretch."""
    at, other = (draw.randint(0, len(data)) for _ in range(2))
    if draw.chance(0.1):
        draw.note("cut at", at)
        return data[:at]
    new = draw.choice([draw.choice(words), data[other : other + draw.randrange(12)]])
    n_dropped = draw.choice([0, len(new), draw.randrange(8)])
    draw.note("at", at, data[at : at + n_dropped], "becomes", new)
    return data[:at] + new + data[at + n_dropped :]


def edited_text(text, draw, words=()):
    return _spliced(text, draw, words if words and draw.chance(0.7) else TEXTS)


def edited_bytes(data, draw):
    """Half of the edits fall on the start, where headers are."""
    end = draw.choice([len(data), draw.choice([32, 256, 2048])])
    start = _spliced(data[:end], draw, [*_WORDS, draw.randbytes(1), draw.randbytes(2)])
    return start if draw.chance(0.05) else start + data[end:]


def edited_tree(tree, draw, extras=None):
    """A copy with an entry dropped, renamed or changed, or with one of the `extras` added."""
    if extras and isinstance(tree, dict) and draw.chance(0.3):
        key = draw.choice(list(extras))
        value = extras[key] if draw.chance(0.4) else _changed(extras[key], draw)
        draw.note("add", key, value)
        return tree | {key: value}
    if not (isinstance(tree, dict | list) and tree):
        return _changed(tree, draw)
    keys = list(tree) if isinstance(tree, dict) else range(len(tree))
    branches = [key for key in keys if isinstance(tree[key], dict | list) and tree[key]]
    key, tree = draw.choice(branches if branches and draw.chance(0.3) else keys), copy.copy(tree)
    draw.note(key)
    if key in branches and draw.chance(0.75):
        tree[key] = edited_tree(tree[key], draw)
    elif draw.chance(0.75):
        tree[key] = tree[draw.choice(keys)] if draw.chance(0.1) else _changed(tree[key], draw)
        draw.note("=", tree[key])
    elif draw.chance(0.6):
        draw.note("dropped", tree.pop(key))
    elif isinstance(tree, dict):
        tree[edited_text(key, draw)] = tree.pop(key)
    else:
        tree.insert(draw.choice(keys), tree[key])
    return tree


def _changed(value, draw):
    """Mostly a value of the same type, which gets further than any other."""
    if draw.chance(0.35):
        return draw.choice([*VALUES, [value], {"type": value}])
    match value:
        case bool():
            return not value
        case int() | float():
            near = [value + 1, value - 1, value * 2, value // 2, -value, str(value)]
            return draw.choice(near if draw.chance(0.5) else NUMBERS)
        case str():
            return draw.choice([edited_text(value, draw), value.upper(), draw.choice(TEXTS)])
        case dict() | list() if value:
            return edited_tree(value, draw)
    return draw.choice(VALUES)


def edited_json(data, draw, extras=None):
    """A changed byte seldom leaves JSON valid, so most edits are of its tree."""
    if draw.chance(0.05):
        return edited_bytes(data, draw)
    return json.dumps(edited_tree(json.loads(data), draw, extras)).encode()
