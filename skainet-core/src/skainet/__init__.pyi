# The public API. Type checkers read this file, and lazy_loader imports from it on first use.

from .api.conversion import convert as convert
from .api.inspection import ModelInfo as ModelInfo
from .api.inspection import TensorInfo as TensorInfo
from .api.inspection import inspect as inspect
from .api.loading import load as load
from .api.matmul import matmul as matmul
from .api.model import Model as Model
from .api.planning import plan as plan
from .api.requests import ChatOptions as ChatOptions
from .api.results import Chunk as Chunk
from .api.results import Completion as Completion
from .api.results import FinishReason as FinishReason
from .api.results import Perplexity as Perplexity
from .api.results import Score as Score
from .api.results import Usage as Usage
from .api.stream import Stream as Stream
from .api.tokenizer import load_tokenizer as load_tokenizer
from .backends.binding import Binding as Binding
from .backends.registry import ProviderStatus as ProviderStatus
from .backends.registry import Registry as Registry
from .backends.registry import registry as registry
from .engine.logprobs import TokenLogprob as TokenLogprob
from .engine.options import OPTIONS as OPTIONS
from .engine.options import Option as Option
from .engine.options import Options as Options
from .errors import ArgumentError as ArgumentError
from .errors import BackendError as BackendError
from .errors import ClosedError as ClosedError
from .errors import ConstraintError as ConstraintError
from .errors import ContextLengthError as ContextLengthError
from .errors import InsufficientMemoryError as InsufficientMemoryError
from .errors import ModelFileError as ModelFileError
from .errors import SkainetError as SkainetError
from .errors import SlowBackendWarning as SlowBackendWarning
from .errors import SourceError as SourceError
from .errors import TemplateError as TemplateError
from .errors import UnsupportedModelError as UnsupportedModelError
from .runtime.events import TraceEvent as TraceEvent
from .runtime.plan import MemoryPlan as MemoryPlan
from .runtime.plan import Suggestion as Suggestion
from .runtime.trace import Trace as Trace
from .tensors.packed import PackedTensor as PackedTensor
from .text.reply import ToolCall as ToolCall
from .text.tokenizer import Tokenizer as Tokenizer

__version__: str
