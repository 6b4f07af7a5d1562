"""SKaiNET: a local LLM runtime for CPUs.

    with skainet.load("HuggingFaceTB/SmolLM2-135M-Instruct") as model:
        print(model.chat("What is the capital of France?").text)

The public names are listed in __init__.pyi and nowhere else. Each is imported on first use, so that
`import skainet` costs almost nothing.
"""

import lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
