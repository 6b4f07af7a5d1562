"""The peers with a draft model. Each gives its decode rate, by its own clock, for each prompt.

They keep their default top-k of 40, as sorting the whole vocabulary would slow them.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from support.servers import started

TEMPERATURE = 0.7
_LIMITS = ((3, 0.0), (4, 0.5), (8, 0.75))
"""The settings worth trying: the longest draft, and the least probability of a drafted token."""


@dataclass(frozen=True)
class Run:
    """What every contender is asked. The prompts have their chat template applied."""

    model: str
    draft: str
    threads: int
    prompts: Sequence[str]
    tokens: int
    seed: int

    @property
    def flags(self) -> list[str]:
        return ["-m", self.model, "-md", self.draft, "-t", str(self.threads), "-c", "1024"]


@dataclass(frozen=True)
class LlamaServer:
    """llama.cpp's llama-server."""

    binary: Path
    setting: str

    @classmethod
    def settings_of(cls, binary: Path) -> list["LlamaServer"]:
        flags = "--spec-draft-n-max {} --spec-draft-p-min {} --spec-draft-sampling {}"
        pairs = product(_LIMITS, ("greedy", "probabilistic"))
        return [cls(binary, flags.format(*limits, sampling)) for limits, sampling in pairs]

    def rates(self, run: Run) -> list[float]:
        flags = [*run.flags, "--spec-type", "draft-simple", *self.setting.split()]
        options = {"temperature": TEMPERATURE, "top_p": 1, "min_p": 0, "seed": run.seed}
        rates = []
        with started(self.binary, *flags, "-np", 1, "--offline", "--no-ui", "-lv", 1) as server:
            for prompt in run.prompts:
                body = {"prompt": prompt, "n_predict": run.tokens, **options}
                with server.request("/completion", body) as line:
                    timings = json.load(line.getresponse())["timings"]
                if not timings.get("draft_n"):
                    sys.exit(f"{self.binary} drafted nothing with {self.setting}.")
                rates.append(timings["predicted_per_second"])
        return rates


@dataclass(frozen=True)
class IkCli:
    """ik_llama.cpp's llama-cli."""

    binary: Path
    setting: str

    @classmethod
    def settings_of(cls, binary: Path) -> list["IkCli"]:
        flags = "--spec-type draft:n_max={},p_min={} {}"
        pairs = product(_LIMITS, ("", "-rtr"))
        return [cls(binary, flags.format(*limits, repack)) for limits, repack in pairs]

    def rates(self, run: Run) -> list[float]:
        options = f"--temp {TEMPERATURE} --top-p 1 --min-p 0 -s {run.seed} -n {run.tokens}"
        command = [str(self.binary), *run.flags, *self.setting.split(), *options.split()]
        return [self._rate([*command, "-p", prompt]) for prompt in run.prompts]

    def _rate(self, command: list[str]) -> float:
        with tempfile.TemporaryDirectory() as folder:  # it writes a log there
            done = subprocess.run(command, input=b"", capture_output=True, cwd=folder)
        log = (done.stdout + done.stderr).decode(errors="replace")
        found = re.search(r"main: +eval time.* (\S+) tokens per second", log)
        if not found or "statistics draft" not in log:
            sys.exit(f"{self.binary} did not speculate with {self.setting}: {log[-300:]}")
        return float(found[1])


DraftingPeer = LlamaServer | IkCli
