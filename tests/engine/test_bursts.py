"""Reading a stream in bursts. A pause is longer than any test, so it must be cut short."""

import asyncio

import pytest

import skainet
from skainet.engine.generation import MAX_UNREAD
from skainet.engine.waiting import Signal
from tiny import fixed_reply

FOR_EVER = 3600
USUAL = {"temperature": 0, "ignore_eos": True, "speculate": False}


def read(stream, seconds, bursts):
    async def collect():
        async with asyncio.timeout(60):
            async for burst in stream.bursts(seconds):
                bursts.append(burst)

    asyncio.run(collect())
    return bursts


@pytest.fixture(scope="module")
def talker(tmp_path_factory):
    folder = fixed_reply.write_model("qwen2", "[1, 1]", tmp_path_factory.mktemp("talker"))
    with skainet.load(folder, threads=1) as model:
        yield model


def talk(model, n_tokens):
    return model.stream("a", max_tokens=n_tokens, logit_bias={ord("1"): 100}, **USUAL)


def test_the_end_and_a_backlog_cut_a_pause_short(talker):
    n_tokens = MAX_UNREAD + 50
    bursts = read(talk(talker, n_tokens), FOR_EVER, [])
    assert len(bursts) <= 4
    assert [chunk.text for burst in bursts for chunk in burst] == ["1"] * n_tokens
    assert bursts[-1][-1].finish_reason == "length"


def test_chunks_come_before_the_failure_that_follows_them(talker):
    schema = {"type": "array", "items": {"const": 2}, "minItems": 3, "maxItems": 3}
    stream = talker.stream("a", json_schema=schema | {"uniqueItems": True}, temperature=0)
    bursts = []
    with pytest.raises(skainet.ConstraintError):
        read(stream, FOR_EVER, bursts)
    assert "".join(chunk.text for burst in bursts for chunk in burst).count("2") == 3


def test_a_pause_ends_in_time_although_nothing_is_notified():
    asyncio.run(asyncio.wait_for(Signal().wait_async(lambda: False, 0.001), 60))
