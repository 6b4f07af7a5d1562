"""Text in and out of a model: tokens, streamed text, stop strings, chat prompts and replies."""

from skainet.text.calls.delivery import CallPiece, ToolCall
from skainet.text.chat import ChatFormat, ChatPrompt
from skainet.text.detokenizer import Detokenizer
from skainet.text.grammar import grammar_tokenizer
from skainet.text.reply import Delta, ReplyParser
from skainet.text.stops import StopMatcher
from skainet.text.tokenizer import Tokenizer

__all__ = [
    "CallPiece",
    "ChatFormat",
    "ChatPrompt",
    "Delta",
    "Detokenizer",
    "ReplyParser",
    "StopMatcher",
    "Tokenizer",
    "ToolCall",
    "grammar_tokenizer",
]
