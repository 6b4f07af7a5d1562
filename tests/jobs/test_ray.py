"""`skainet batch --ray`, on a cluster that has only a loopback address and ends with the test."""

import os
import secrets
import subprocess
import sys
import tempfile

import needs

NAMESPACES = ["--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
SCRIPT = """
set -e
ip link set lo up
batch() { "$PYTHON" -m skainet_cli batch "$@"; }
batch "$MODEL" many.jsonl early.jsonl --ray 127.0.0.1:6379 2> early.txt && exit 1
"$PYTHON" -m ray.scripts.scripts start --head --num-cpus 2 --object-store-memory 100000000 \
    --include-dashboard false --disable-usage-stats > /dev/null
batch "$MODEL" many.jsonl local.jsonl
head -c 1000 local.jsonl > ray.jsonl
batch "$MODEL" many.jsonl ray.jsonl --ray auto --threads 1
! batch "$MODEL" many.jsonl failed.jsonl --ray auto --top-p 2 2> failure.txt
"""


def test_a_cluster_resumes_a_job_and_writes_the_same_bytes(tiny, many_prompts, tmp_path):
    needs.module("ray")
    needs.program("ip")
    unshare = [needs.program("unshare"), *NAMESPACES]
    if subprocess.run([*unshare, "true"], check=False).returncode:
        needs.missing("the right to make namespaces")
    many_prompts(400)
    with tempfile.TemporaryDirectory() as short_path:  # Ray's sockets need one
        settings = {
            "RAY_TMPDIR": short_path,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        subprocess.run(
            [*unshare, "sh", "-c", SCRIPT],
            cwd=tmp_path,
            env=os.environ | settings | {"PYTHON": sys.executable, "MODEL": str(tiny)},
            timeout=300,
            check=True,
        )
    local = (tmp_path / "local.jsonl").read_bytes()
    assert local.count(b"\n") == 400
    assert (tmp_path / "ray.jsonl").read_bytes() == local
    assert "Cannot join Ray" in (tmp_path / "early.txt").read_text()
    failure = (tmp_path / "failure.txt").read_text()
    assert "On a worker" in failure
    assert "top_p" in failure
    assert "Traceback" not in failure
