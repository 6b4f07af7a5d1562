"""Counts how often a model finishes a tool loop: one call, or two where the second needs the first.

    python benchmarks/tool_loops.py [MODEL] [--quantize Q8_0]

Decoding is greedy. A task is done if the model makes the calls, and then answers in words that hold
the fact which only the last result gave it.
"""

from dataclasses import dataclass, field
from typing import Any

import skainet
from support.command_line import parser_for

MAX_TURNS = 4


def tool(name: str, description: str, parameter: str) -> dict[str, Any]:
    schema = {"type": "object", "properties": {parameter: {"type": "string"}}}
    function = {"name": name, "description": description}
    return function | {"parameters": schema | {"required": [parameter]}}


TOOLS = {
    function["name"]: function
    for function in (
        tool("get_weather", "Get the weather in a city.", "city"),
        tool("get_stock_price", "Get the price of a stock.", "symbol"),
        tool("get_order_status", "Get the status of an order.", "order_id"),
        tool("get_email", "Get a person's email address.", "name"),
        tool("get_home_city", "Get the city where a person lives.", "name"),
        tool("get_manager", "Get the name of a person's manager.", "name"),
    )
}


@dataclass
class Task:
    """A question, the calls that it needs, and the fact that the answer must hold."""

    question: str
    steps: list[tuple[str, str, str]]
    """For each call: the tool, its argument and its result."""
    fact: str
    messages: list[Any] = field(default_factory=list)
    called: list[str] = field(default_factory=list)
    answer: str | None = None

    @property
    def is_done(self) -> bool:
        return self.fact in (self.answer or "")

    def result_of(self, call: skainet.ToolCall) -> str:
        for name, argument, result in self.steps:
            if call.name == name and argument in map(str, call.arguments.values()):
                return result
        return "Error: nothing was found."


SINGLE_CALLS = [
    Task("What is the weather in Oslo?", [("get_weather", "Oslo", '{"celsius": 17}')], "17"),
    Task("How warm is it in Cairo now?", [("get_weather", "Cairo", "Sunny, 34 degrees")], "34"),
    Task("What does AAPL stock cost?", [("get_stock_price", "AAPL", '{"price": 187.5}')], "187.5"),
    Task("Look up the price of MSFT.", [("get_stock_price", "MSFT", "412.30 USD")], "412.3"),
    Task("What is the status of order A17?", [("get_order_status", "A17", "shipped")], "shipped"),
    Task("Check order 5521 for me.", [("get_order_status", "5521", '{"state": "lost"}')], "lost"),
    Task("What is Maria's email address?", [("get_email", "Maria", "mk42@example.com")], "mk42"),
    Task("I need the email of Tom.", [("get_email", "Tom", '{"email": "t9@example.org"}')], "t9"),
    Task("In which city does Anna live?", [("get_home_city", "Anna", '{"city": "Bonn"}')], "Bonn"),
    Task("Who is Ben's manager?", [("get_manager", "Ben", "Ingrid")], "Ingrid"),
]
CHAINS = [
    Task(
        "What is the weather where Anna lives?",
        [("get_home_city", "Anna", "Porto"), ("get_weather", "Porto", "Cloudy, 19 degrees")],
        "19",
    ),
    Task(
        "Find Tom's home city, then tell me the weather there.",
        [("get_home_city", "Tom", '{"city": "Graz"}'), ("get_weather", "Graz", '{"celsius": 23}')],
        "23",
    ),
    Task(
        "What is the email address of Ben's manager?",
        [("get_manager", "Ben", "Ingrid"), ("get_email", "Ingrid", "i7@example.com")],
        "i7",
    ),
    Task(
        "Find Maria's manager, then the city where that manager lives.",
        [("get_manager", "Maria", '{"name": "Paul"}'), ("get_home_city", "Paul", "Lyon")],
        "Lyon",
    ),
]


def run(model: skainet.Model, tasks: list[Task], tools: list[dict[str, Any]]) -> None:
    """Play all tasks together, a turn at a time, until each has an answer or runs out of turns."""
    for task in tasks:
        task.messages.append({"role": "user", "content": task.question})
    for _ in range(MAX_TURNS):
        waiting = [task for task in tasks if task.answer is None]
        histories = [task.messages for task in waiting]
        replies = model.chat_batch(histories, tools=tools, temperature=0, max_tokens=60)
        for task, reply in zip(waiting, replies, strict=True):
            task.messages.append(reply.message)
            task.answer = None if reply.tool_calls else reply.text
            for call in reply.tool_calls:
                task.called.append(call.name)
                result = task.result_of(call)
                task.messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def report(name: str, tasks: list[Task]) -> None:
    for task in tasks:
        print(f"{'ok  ' if task.is_done else 'FAIL'} {task.question} {task.called} {task.answer!r}")
    n_called = sum(bool(task.called) for task in tasks)
    n_ended = sum(task.answer is not None for task in tasks)
    n_done = sum(task.is_done for task in tasks)
    print(f"{name}: of {len(tasks)}, {n_called} called, {n_ended} ended, {n_done} were done\n")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--quantize", default="Q8_0")
    arguments = parser.parse_args()
    with skainet.load(arguments.model, quantize=arguments.quantize) as model:
        run(model, SINGLE_CALLS + CHAINS, list(TOOLS.values()))
    report("Single calls", SINGLE_CALLS)
    report("Two-step chains", CHAINS)


if __name__ == "__main__":
    main()
