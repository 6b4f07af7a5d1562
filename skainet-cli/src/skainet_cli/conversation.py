"""A chat on the terminal: reading messages, obeying slash commands, and showing the answers."""

from __future__ import annotations

import contextlib
import importlib
import json
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import skainet
from skainet_cli import answers
from skainet_cli.console import END_OF_INPUT
from skainet_cli.inputs import is_typed, piped_lines
from skainet_cli.messages import system_messages
from skainet_cli.options import ModelSpec
from skainet_cli.pictures import pasted_paths, user_message
from skainet_cli.terminal import counted, note, one_line, say

_QUOTES = '"""'
_COMMAND = re.compile(r"\s*/([\w?-]*)(?:\s+(.*))?", re.DOTALL)  # a path such as /usr/bin is none
_HELP = f"""\
/image FILE...  add pictures to your next message
/system [TEXT]  set the system message, or show it
/clear          forget the conversation, but for the system message
/save [FILE]    write the conversation to a new file, as JSON messages
/help           show this list
/exit           leave
Ctrl-C stops an answer. Text within {_QUOTES} may have several lines, or start with a slash."""


class Conversation:
    """The messages so far, and what can be done with them."""

    def __init__(self, model: skainet.Model, system: str | None, options: dict[str, Any]) -> None:
        self._model, self._system, self._options = model, system, options
        self._turns: list[Any] = []
        self._images: list[skainet.ImageFile] = []
        """Those for the next message."""
        self._saved: set[Path] = set()
        # A model that cannot chat, or a bad option, should be reported before anything is typed.
        model.stream_chat([*self._messages, user_message("?", [])], **options).cancel()

    @property
    def _messages(self) -> list[Any]:
        return [*system_messages(self._system), *self._turns]

    def ask(self, text: str) -> None:
        """Show the answer to a message. One that Ctrl-C cut short is kept as far as it got."""
        asked, stream = user_message(text, self._images), None
        self._images = []
        try:
            stream = self._model.stream_chat([*self._messages, asked], **self._options)
            answers.show(stream)
            answers.note_timings(self._model, stream.completion)
        except KeyboardInterrupt:
            say()
            note("[stopped]")
            if not (stream and stream.completion.text):
                return
        self._turns += [asked, stream.completion.message]

    def obey(self, command: str, argument: str) -> None:
        match command:
            case "image" if argument:
                self._attach(pasted_paths(argument))
            case "image":
                note("/image FILE adds a picture to your next message.")
            case "system" if argument:
                self._system = argument
                note("The system message is set.")
            case "system":
                note(self._system or "There is no system message; /system TEXT sets one.")
            case "clear":
                self._turns, self._images = [], []
            case "save":
                self._save(argument.strip("\"'") or time.strftime("chat-%Y%m%d-%H%M%S.json"))
            case "help" | "?":
                note(_HELP)
            case _:
                note(f"The command /{command} is unknown, so nothing was sent; /help lists them.")

    def _attach(self, paths: list[str]) -> None:
        """Read the files now, so that the conversation keeps them as they are."""
        images = [skainet.read_image(path) for path in paths]
        # A model that cannot see, or a damaged file, should not cost the user a message.
        self._model.apply_chat_template([user_message("?", images)])
        self._images += images
        note(f"Your next message will have {counted(len(self._images), 'picture')}.")

    def _save(self, name: str) -> None:
        """Write the messages as `Model.chat` takes them, over no file but this chat's own."""
        text = json.dumps(self._messages, indent=2, ensure_ascii=False) + "\n"
        try:
            path = Path(name).expanduser().absolute()
            mode = "w" if path in self._saved else "x"
            with path.open(mode, encoding="utf-8", errors="backslashreplace") as file:
                file.write(text)
        except FileExistsError:
            raise click.ClickException(f"{one_line(name)} exists; name a new file.") from None
        except (OSError, RuntimeError, ValueError) as error:
            raise click.ClickException(one_line(f"Nothing was saved: {error}.")) from None
        self._saved.add(path)
        note(f"Saved the conversation in {path}.")


def converse(spec: ModelSpec, system: str | None, options: dict[str, Any]) -> None:
    """Chat until the input ends. On a terminal, a failure costs only the line that caused it."""
    is_interactive = is_typed()
    with spec.load() as model:
        conversation = Conversation(model, system, options)
        for text in filter(str.strip, _typed_entries() if is_interactive else piped_lines()):
            command = _COMMAND.fullmatch(text)
            if command and command[1].lower() in ("exit", "quit", "bye"):
                return
            try:
                if command:
                    conversation.obey(command[1].lower(), _unquoted((command[2] or "").strip()))
                else:
                    conversation.ask(_unquoted(text))
            except (skainet.ArgumentError, skainet.TemplateError, click.ClickException) as error:
                if not is_interactive:
                    raise
                hint = "" if command else " The message was left out; /clear starts again."
                note(one_line(error) + hint)


def _unquoted(text: str) -> str:
    is_quoted = text.startswith(_QUOTES) and text.removeprefix(_QUOTES).endswith(_QUOTES)
    return text[len(_QUOTES) : -len(_QUOTES)].strip("\n") if is_quoted else text


def _typed_entry() -> str:
    """A line, or as many as it takes to close the quotes that open a message or an argument."""
    text = input("> ")
    command = _COMMAND.fullmatch(text)
    start = command.start(2) if command and command[2] else 0
    while text.startswith(_QUOTES, start) and not text.endswith(_QUOTES, start + len(_QUOTES)):
        text += "\n" + input(". ")
    return text


def _typed_entries() -> Iterator[str]:
    with contextlib.suppress(ImportError):  # Windows's console edits lines by itself
        # So that several pasted lines are one message, and not one each.
        importlib.import_module("readline").parse_and_bind("set enable-bracketed-paste on")
    note(f"/help lists the commands; /exit or {END_OF_INPUT} leaves.")
    while True:
        try:
            yield _typed_entry()
        except KeyboardInterrupt:  # drops the line, as in a shell
            note("")
        except EOFError:
            note("")
            return
