"""The body of a request for a response."""

from typing import Any

from skainet_cli.messages import function_tool, system_messages
from skainet_cli.server.bodies import Body, Sampling
from skainet_cli.server.dialects.fields import Reasoning, ResponseFormat
from skainet_cli.server.dialects.responses.items import messages_of
from skainet_cli.server.request import Chat, GenerationRequest, function_tools
from skainet_cli.server.wire import Json


class TextOptions(Body):
    format: ResponseFormat = ResponseFormat()


class ResponsesBody(Sampling):
    model: str = ""
    input: str | list[Any] = []
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool = True
    stream: bool = False
    tools: list[Json] = []
    tool_choice: str | Json = "auto"
    parallel_tool_calls: bool = True
    text: TextOptions = TextOptions()
    reasoning: Reasoning = Reasoning()
    chat_template_kwargs: Json | None = None
    include: list[Any] = []
    top_logprobs: int = 0
    metadata: Json = {}

    neutral_values = {
        **Sampling.neutral_values,
        **dict.fromkeys(("background", "conversation", "prompt", "messages", "response_format")),
    }

    def request(self, items: list[Any]) -> GenerationRequest:
        tools, choice = function_tools(self.tools), self.tool_choice
        match choice:
            case {"type": "allowed_tools", "mode": str(mode), "tools": list(allowed)}:
                names = [tool.get("name") for tool in allowed if isinstance(tool, dict)]
                tools, choice = [tool for tool in tools if tool.get("name") in names], mode
        chat = Chat(
            system_messages(self.instructions or None) + messages_of(items),
            [function_tool(tool, "parameters") for tool in tools],
            choice,
            self.reasoning.setting(),
            self.chat_template_kwargs,
        )
        options = self.options() | self.text.format.options("text")
        if self.top_logprobs or "message.output_text.logprobs" in self.include:
            options["logprobs"] = self.top_logprobs
        return GenerationRequest(self.model, options, self.stream, chat)

    def settings(self) -> Json:
        """What a response repeats of its request."""
        options = self.options()
        text_format = self.text.format.model_dump(by_alias=True, exclude_unset=True)
        return {
            "instructions": self.instructions,
            "previous_response_id": self.previous_response_id,
            "store": self.store,
            "tools": function_tools(self.tools),
            "tool_choice": self.tool_choice,
            "parallel_tool_calls": self.parallel_tool_calls,
            "text": {"format": {"type": "text"} | text_format},
            "reasoning": {"effort": self.reasoning.effort, "summary": None},
            "metadata": self.metadata,
            "temperature": options.get("temperature"),
            "top_p": options.get("top_p"),
            "max_output_tokens": options.get("max_tokens"),
            "truncation": "disabled",
        }
