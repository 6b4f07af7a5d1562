"""Frameworks finish their jobs as docs/clients.md sets them up. They call only our server."""

import asyncio

import pytest

import needs
from server.scripted import ANSWER, ARGUMENTS, RESULT

FACTS = ["The cat is called Miso.", "The car is blue.", "The harbour opens at nine."]
QUESTION = "What is the cat called?"


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


@pytest.fixture
def tool(fleet, monkeypatch):
    """A function to call, and the variables that lead OpenAI's client to the server."""
    monkeypatch.setenv("OPENAI_BASE_URL", f"{fleet.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "unused")

    def weather(city: str) -> str:
        """The weather in a city."""
        assert {"city": city} == ARGUMENTS
        return RESULT

    return weather


def test_the_agents_sdk_finishes_a_tool_loop(tool):
    agents = needs.module("agents")
    agents.set_tracing_disabled(True)
    agent = agents.Agent(name="Forecaster", model="caller", tools=[agents.function_tool(tool)])

    async def run_both_ways():
        streamed = agents.Runner.run_streamed(agent, "Weather?")
        async for _ in streamed.stream_events():
            pass
        return [streamed.final_output, (await agents.Runner.run(agent, "Weather?")).final_output]

    assert asyncio.run(run_both_ways()) == [ANSWER, ANSWER]


def test_pydantic_ai_finishes_a_tool_loop(tool):
    agent = needs.module("pydantic_ai").Agent("openai:caller", tools=[tool])

    async def run_both_ways():
        async with agent.run_stream("Weather?") as streamed:
            return [await streamed.get_output(), (await agent.run("Weather?")).output]

    assert asyncio.run(run_both_ways()) == [ANSWER, ANSWER]


def test_langchain_answers_from_an_index(smol):
    langchain = needs.module("langchain_openai")
    stores = needs.module("langchain_core.vectorstores")
    server = {"base_url": f"{smol.url}/v1", "api_key": "unused"}
    embeddings = langchain.OpenAIEmbeddings(check_embedding_ctx_length=False, **server)
    index = stores.InMemoryVectorStore.from_texts(FACTS, embeddings)
    (found,) = index.similarity_search(QUESTION, k=1)
    answer = langchain.ChatOpenAI(max_tokens=20, **server).invoke(
        f"{found.page_content} {QUESTION}"
    )
    assert "Miso" in answer.content


def test_llamaindex_answers_from_an_index(smol, monkeypatch):
    core = needs.module("llama_index.core")
    monkeypatch.setattr(core, "global_tokenizer", str.split)  # its own may be a download
    server = {"api_base": f"{smol.url}/v1", "api_key": "unused"}
    llm = needs.module("llama_index.llms.openai_like").OpenAILike(
        model="any", is_chat_model=True, temperature=0, max_tokens=20, **server
    )
    embedder = needs.module("llama_index.embeddings.openai_like").OpenAILikeEmbedding(
        model_name="any", **server
    )
    nodes = [core.schema.TextNode(text=fact) for fact in FACTS]
    index = core.VectorStoreIndex(nodes, embed_model=embedder)
    assert "Miso" in str(index.as_query_engine(llm=llm, similarity_top_k=1).query(QUESTION))
