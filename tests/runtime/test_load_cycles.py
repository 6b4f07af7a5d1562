import json
import subprocess
import sys

import pytest

import tiny

CYCLES = """
import gc, json, sys, psutil, skainet
gc.disable()  # closing must not leave its work to the collector
process, closed, levels = psutil.Process(), [], []
for cycle in range(50):
    with skainet.load(sys.argv[1], context=2048, threads=3) as model:
        model.generate("hello", max_tokens=3)
    closed.append(model)
    files = process.num_handles() if sys.platform == "win32" else process.num_fds()
    levels.append([process.memory_info().rss, process.num_threads(), files])
print(json.dumps({"levels": levels, "model_bytes": model.plan.model_bytes}))
"""


@pytest.mark.parametrize("source", ["llama/model.gguf", "llama/hf", "lfm2/model.gguf"])
def test_fifty_load_and_close_cycles_stay_level(source):
    path = tiny.model(*source.split("/"))
    report = json.loads(subprocess.check_output([sys.executable, "-c", CYCLES, path]))
    (early_rss, *early_counts), (last_rss, *last_counts) = report["levels"][4], report["levels"][-1]
    assert last_counts == early_counts
    assert last_rss - early_rss < report["model_bytes"] / 2
