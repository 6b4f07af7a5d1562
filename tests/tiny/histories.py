"""Seeded conversations in every shape that clients send. Each text in them is a unique word."""

import itertools
import json
import random
import re

WORD = re.compile(r"w\d+w")


def words_in(value):
    return set(WORD.findall(json.dumps(value)))


def conversation(seed):
    """Messages, and tools or None."""
    maker = _Maker(seed)
    tools = [maker.tool() for _ in range(maker.random.choice([0, 1, 2]))]
    return maker.messages(), tools or None


class _Maker:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self._numbers = itertools.count()
        self._is_orderly = seed % 2 == 0
        """Half are as a well-behaved client writes them, so that templates take many whole."""

    def word(self):
        return f"w{next(self._numbers)}w"

    def slips(self):
        return not self._is_orderly and self.random.random() < 0.3

    def said(self, role):
        return {"role": role, "content": self.word()}

    def messages(self):
        messages = [self.said("system")] if self.random.random() < 0.5 else []
        for _ in range(self.random.randint(1, 3)):
            turn = [self.said("user")]
            for _ in range(self.random.choice([0, 0, 1, 2])):
                turn += self.tool_turn()
            for message in [*turn, self.said("assistant")]:
                if self.slips():
                    messages.append(self.said(self.random.choice(["system", "user", "assistant"])))
                if not self.slips():
                    messages.append(message)
        return messages[:-1] or [self.said("system")]

    def tool_turn(self):
        calls = [self.call() for _ in range(self.random.choice([1, 1, 2, 3]))]
        results = [
            self.said("tool") | ({} if self.slips() else {"tool_call_id": call["id"]})
            for call in calls
        ]
        if self.slips():
            results.reverse()
        text = self.word() if self.random.random() < 0.3 else ""
        return [{"role": "assistant", "content": text, "tool_calls": calls}, *results]

    def call(self):
        arguments = f'{{"cut": "{self.word()}' if self.slips() else {self.word(): self.word()}
        call_id = f"{'call_' if self.slips() else ''}{self.random.randrange(10**9):09}"
        function = {"name": self.word(), "arguments": arguments}
        return {"id": call_id, "type": "function", "function": function}

    def tool(self):
        definitions = {}
        parameters = self.fields(definitions, depth=0)
        function = {"name": self.word(), "description": self.word(), "parameters": parameters}
        if definitions:
            parameters["$defs"] = definitions
        if self.slips():
            del function[self.random.choice(["description", "parameters"])]
        return {"type": "function", "function": function}

    def fields(self, definitions, depth):
        names = [self.word(), self.random.choice(["type", "description"]) if self.slips() else "a"]
        properties = {
            n: self.schema(definitions, depth) | {"description": self.word()} for n in names
        }
        return {"type": "object", "properties": properties, "required": names[1:]}

    def schema(self, definitions, depth):
        kinds = ["string", "enum"] if depth > 1 else ["string", "enum", "object", "array"]
        match self.random.choice(
            ["ref", "optional", "union"] if depth < 2 and self.slips() else kinds
        ):
            case "enum":
                return {"type": "string", "enum": [self.word(), self.word()]}
            case "object":
                return self.fields(definitions, depth + 1)
            case "array":
                return {"type": "array", "items": self.schema(definitions, depth + 1)}
            case "optional":
                return {"anyOf": [self.schema(definitions, depth + 1), {"type": "null"}]}
            case "union":
                return {"oneOf": [self.schema(definitions, depth + 1) for _ in range(2)]}
            case "ref":
                definition = self.fields(definitions, depth + 1)
                definitions[name := f"Part{len(definitions)}"] = definition
                if self.slips():
                    definition["properties"]["next"] = {"$ref": f"#/$defs/{name}"}
                return {"$ref": f"#/$defs/{name}"}
        return {"type": "string"}
