"""Model files: GGUF, SafeTensors and llama2.c, on disk or on the hub."""

from skainet.formats.checkpoint import Checkpoint
from skainet.formats.sources import Source, open_checkpoint, open_vocabulary

__all__ = ["Checkpoint", "Source", "open_checkpoint", "open_vocabulary"]
