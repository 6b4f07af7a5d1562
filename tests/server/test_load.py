"""The queue, disconnects, slow readers and shutting down."""

import contextlib
import shutil
import time

import openai
import psutil
import pytest

import needs

COMPLETIONS = "/v1/completions"
ENDLESS = {"prompt": "Once", "n": 32, "max_tokens": 8000, "ignore_eos": True, "temperature": 1}
"""Hours of work for the real model, so that no test can pass by waiting for its end."""
LONG_PROMPTS = {"prompt": [[token] * 8000 for token in range(100, 132)]}


def wait_until_idle(server):
    process = psutil.Process(server.process.pid)
    server.wait_until(lambda: process.cpu_percent(0.2) < 10)


@pytest.mark.parametrize(
    ("body", "withheld"),
    [
        pytest.param(ENDLESS, 5, id="upload"),
        pytest.param(LONG_PROMPTS, 0, id="prefill"),
        pytest.param(LONG_PROMPTS | {"stream": True}, 0, id="streamed prefill"),
        pytest.param(ENDLESS, 0, id="decode"),
        pytest.param(ENDLESS | {"stream": True}, 0, id="streamed decode"),
    ],
)
def test_a_disconnect_cancels_the_work(smol, body, withheld):
    with smol.open_request(COMPLETIONS, body, withheld=withheld):
        smol.wait_for_active(1)
        time.sleep(0.3)
        assert smol.http.get("/health").json() == {"status": "ok"}
    smol.wait_for_active(0)
    wait_until_idle(smol)
    assert smol.complete("One, two,", max_tokens=1).choices


def test_a_disconnect_cancels_an_embedding(smol):
    process = psutil.Process(smol.process.pid)
    texts = [[101, *[2000] * 250, 102]] * 2048  # half a minute of work
    with smol.open_request("/v1/embeddings", {"input": texts}):
        before = process.cpu_times().user
        smol.wait_until(lambda: process.cpu_times().user > before + 0.5)
    wait_until_idle(smol)
    assert process.cpu_times().user < before + 3


def test_a_reader_that_stalls_holds_up_nobody(tiny):
    before = tiny.metric("skainet_completion_tokens_total")
    body = ENDLESS | {"n": 8, "stream": True, "logprobs": 20}
    with tiny.open_request(COMPLETIONS, body):
        tiny.wait_for_active(1)
        wait_until_idle(tiny)
        assert tiny.complete("a").choices
        tiny.wait_for_active(1)  # a request is counted until just after its answer is sent
    tiny.wait_for_active(0)
    assert 16 < tiny.metric("skainet_completion_tokens_total") - before < 8 * 4000


def test_a_full_queue_gives_429_until_a_place_is_free(serving, tiny_folder):
    with serving(tiny_folder, "--max-requests", 2) as server:
        with contextlib.ExitStack() as waiting:
            for _ in range(2):
                waiting.enter_context(server.open_request(COMPLETIONS, ENDLESS, withheld=1))
            server.wait_for_active(2)
            with pytest.raises(openai.RateLimitError) as caught:
                server.complete("a")
            assert caught.value.response.headers["retry-after"]
            assert server.http.get("/health").is_success
        server.wait_for_active(0)
        assert server.complete("a").choices
        assert server.metric(f'skainet_requests_total{{route="{COMPLETIONS}",status="200"}}') == 1
        assert server.metric("skainet_time_to_first_token_seconds_count") == 1


def test_sigterm_lets_a_stream_finish(serving, smol_file):
    with serving(smol_file) as server:
        stream = server.client.chat.completions.create(
            model="any",
            messages=[{"role": "user", "content": "Tell a story."}],
            max_tokens=100,
            stream=True,
            extra_body={"ignore_eos": True},
        )
        next(stream)
        server.process.terminate()
        assert list(stream)[-1].choices[0].finish_reason == "length"
        assert server.process.wait(60) == 0


def test_draining_has_an_end(serving, smol_file):
    with serving(smol_file, "--drain-seconds", 1) as server:
        with server.open_request(COMPLETIONS, ENDLESS) as connection:
            server.wait_for_active(1)
            server.process.terminate()
            assert connection.recv(12) == b"HTTP/1.1 503"
        assert server.process.wait(60) == 0


def test_a_failure_of_the_model_reaches_the_client(serving, tiny_folder, tmp_path):
    safetensors = needs.module("safetensors.numpy")
    weights = shutil.copytree(tiny_folder, tmp_path / "damaged") / "model.safetensors"
    tensors = safetensors.load_file(tiny_folder / weights.name)
    tensors["model.norm.weight"] = tensors["model.norm.weight"] * float("nan")
    safetensors.save_file(tensors, weights)
    with serving(weights.parent) as server:
        with pytest.raises(openai.InternalServerError, match="not finite"):
            server.complete("a")
        with pytest.raises(openai.APIError, match="not finite"):
            list(server.complete("a", stream=True))


def test_a_short_request_overtakes_256_long_answers(smol):
    with smol.open_request(COMPLETIONS, ENDLESS | {"n": 256}):
        smol.wait_for_active(1)
        assert smol.complete("The capital of France is", max_tokens=1).choices[0].text == " Paris"
    smol.wait_for_active(0)


def test_a_huge_history_is_refused_in_any_role(tiny):
    messages = [{"role": "assistant", "content": "a b " * 750_000}, {"role": "user", "content": ""}]
    with pytest.raises(openai.BadRequestError, match="well over"):
        tiny.client.chat.completions.create(model="any", messages=messages, n=6)


def test_streams_are_kept_alive_while_their_prompts_are_read(smol):
    messages = [{"role": "user", "content": "one two " * 4000}]
    fillers = {
        "/v1/chat/completions": b": keep-alive\n\n",
        "/v1/messages": b'event: ping\ndata: {"type":"ping"}',
        "/api/chat": b'"content":""},"done":false}',
    }
    with contextlib.ExitStack() as stack:
        body = {"messages": messages, "stream": True}
        connections = [stack.enter_context(smol.open_request(path, body)) for path in fillers]
        for connection, filler in zip(connections, fillers.values(), strict=True):
            received = b""
            while filler not in received:
                received += connection.recv(4096)
                assert b"finish_reason" not in received
    smol.wait_for_active(0)
    smol.wait_for_log(r"POST /v1/messages 200 .* The client left")
