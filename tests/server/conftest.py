import contextlib
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import warnings

import pytest

import needs
import skainet
from server import scripted
from tiny import idefics3, photos
from tiny import model as tiny_model

CLIENTS = ("httpx", "openai", "anthropic", "ollama")
TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% if enable_thinking %}<think>{% endif %}{% endif %}"
)


class ModuleThatNeedsTheServer(pytest.Module):
    """Checks for the extra `serve` and the clients before the module's own imports can fail."""

    def collect(self):
        for name in ("fastapi", "prometheus_client", "uvicorn", *CLIENTS):
            needs.module(name)
        return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    return ModuleThatNeedsTheServer.from_parent(parent, path=module_path)


class Server:
    """A `skainet serve` process on a free port of the loopback address."""

    def __init__(self, stack, log, arguments, env):
        self._log = log
        command = [sys.executable, "-m", "skainet_cli", "serve", "--port", 0, *arguments]
        with log.open("wb") as file:
            self.process = subprocess.Popen(
                list(map(str, command)), stderr=file, env=os.environ | env
            )
        stack.callback(self.process.wait)
        stack.callback(self.process.kill)
        self.wait_until(lambda: "http://" in self.log or self.process.poll() is not None)
        match = re.search(r"http://(127\.0\.0\.1):(\d+)", self.log)
        assert match, self.log
        self.url, self.address = match[0], (match[1], int(match[2]))
        self.http = stack.enter_context(
            needs.module("httpx").Client(base_url=self.url, timeout=60, trust_env=False)
        )
        self.client = stack.enter_context(self.client_with("unused"))

    @property
    def log(self):
        return self._log.read_text(encoding="utf-8")

    def client_with(self, key):
        """The official client, made to check every response against its own types."""
        return needs.module("openai").OpenAI(
            base_url=f"{self.url}/v1", api_key=key, max_retries=0, _strict_response_validation=True
        )

    def anthropic(self, key="unused"):
        return needs.module("anthropic").Anthropic(
            base_url=self.url, api_key=key, max_retries=0, _strict_response_validation=True
        )

    def ollama(self, **headers):
        return needs.module("ollama").Client(self.url, headers=headers, trust_env=False)

    def loaded(self):
        """The names of the models in memory, the most recently used first."""
        return [model.model for model in self.ollama().ps().models]

    def wait_for_log(self, pattern):
        self.wait_until(lambda: re.search(pattern, self.log))

    def complete(self, prompt, model="any", **options):
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return self.client.completions.create(model=model, prompt=prompt, **options)

    def metric(self, name):
        return float(
            re.search(rf"^{re.escape(name)} (\S+)", self.http.get("/metrics").text, re.M)[1]
        )

    def wait_for_active(self, count):
        self.wait_until(lambda: self.metric("skainet_requests_active") == count)

    def wait_until(self, is_done):
        deadline = time.monotonic() + 60
        while not is_done():
            assert time.monotonic() < deadline, self.log
            time.sleep(0.02)

    def open_request(self, path, body, *, withheld=0):
        """The socket of a request whose answer nobody reads, less the last bytes of its body."""
        content = self.http.build_request("POST", path, json=body).content
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}\r\n\r\n"
        connection = socket.socket()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(60)
        connection.connect(self.address)
        connection.sendall(head.encode() + content[: len(content) - withheld])
        return connection


@pytest.fixture(scope="session")
def serving(native, tmp_path_factory):
    @contextlib.contextmanager
    def start(*arguments, **env):
        with contextlib.ExitStack() as stack:
            server = Server(stack, tmp_path_factory.mktemp("server") / "log", arguments, env)
            yield server
            assert "Traceback" not in server.log

    return start


@pytest.fixture(scope="session")
def smol_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "SmolLM2-135M-Instruct-Q8_0.gguf"
    with needs.downloading(needs.REAL_MODEL):
        skainet.convert(needs.REAL_MODEL, path, quantize="Q8_0")
    return path


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """A tiny model with a chat template that can open a stretch of reasoning."""
    folder = tmp_path_factory.mktemp("models") / "tiny"
    source = tiny_model("llama", "hf")
    shutil.copytree(source, folder, copy_function=shutil.copyfile)
    (folder / "chat_template.jinja").write_text(TEMPLATE + "{# </think> #}")
    return folder


@pytest.fixture(scope="session")
def tiny(serving, tiny_folder):
    with serving(tiny_folder, "--threads", 1) as server:
        yield server


@pytest.fixture(scope="session")
def scripted_folders(tmp_path_factory):
    return scripted.write_models(tmp_path_factory.mktemp("scripted"))


@pytest.fixture(scope="session")
def fleet(serving, scripted_folders):
    """Serves every model of `scripted`, by its name."""
    with serving(*scripted_folders.values(), "--threads", 1, "--temperature", 0) as server:
        yield server


@pytest.fixture(scope="session")
def seeing(serving, tiny_folder):
    """Serves the tiny SmolVLM as "sees", and a model without a tower as "tiny"."""
    options = ("--name", "sees", "--threads", 1, "--temperature", 0, "-n", photos.N_TOKENS)
    with serving(idefics3.model()[0], tiny_folder, *options) as server:
        yield server


@pytest.fixture(scope="session")
def encoder():
    with needs.model(scripted.ENCODER) as model:
        yield model


@pytest.fixture(scope="session")
def smol(serving, smol_file, encoder):
    """The real model, greedy unless a request says otherwise, beside a real encoder."""
    with serving(smol_file, scripted.ENCODER, "--temperature", 0) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    webdriver = needs.module("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = needs.program("chromium")
    for flag in (
        "--headless",
        "--no-sandbox",  # which root cannot have
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ):
        options.add_argument(flag)
    with webdriver.Chrome(
        options, webdriver.ChromeService(needs.program("chromedriver"))
    ) as chrome:
        yield chrome
