"""Text in and out of a model: tokens, streamed text, stop strings, chat prompts and replies."""

from skainet.text.calls.delivery import CallPiece, ToolCall
from skainet.text.chat.format import ChatFormat
from skainet.text.chat.prompt import ChatPrompt
from skainet.text.constraints.grammar import grammar_tokenizer
from skainet.text.replies.parser import Delta, ReplyParser
from skainet.text.replies.stops import StopMatcher
from skainet.text.tokens.detokenizer import Detokenizer
from skainet.text.tokens.tokenizer import Tokenizer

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
