"""OpenAI's clients, with their default settings, against a server on loopback."""

import asyncio
import datetime
import json
import socket
import threading
from typing import Literal

import openai
import pytest
from helpers import call, leaf, read, ret, treadle, value
from pydantic import BaseModel, Field
from test_server import Gate, serve, status, until  # noqa: F401

from treadle.testing import ScriptedEngine, last_turn

CALL = "<tool_call>"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY}}
ASK = {"model": "treadle", "messages": [{"role": "user", "content": "Where?"}]}


class Pet(BaseModel):
    name: str


def weather(city: str) -> str:
    """The weather in a city."""
    return f"Snow in {city}"


def calls(name, /, **arguments):
    return {"name": name, "arguments": arguments}


@pytest.fixture
def start(serve, monkeypatch):  # noqa: F811
    """Starts a server, whose `url` and `chat` are for clients. These can reach no other host."""
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "*")
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    resolve, others = socket.getaddrinfo, []

    def only_loopback(host, *rest, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            others.append(host)
            raise socket.gaierror(f"{host} is not the test's server")
        return resolve(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)

    def started(*script, **options):
        server = serve(*script, **options)
        server.url = f"{server.server.url}/v1"
        server.openai = openai.OpenAI(base_url=server.url, api_key="none", max_retries=0)
        server.chat = server.openai.chat.completions
        return server

    yield started
    assert not others


def test_text_a_type_and_the_id(start):
    answers = ["Paris", "A long answer", "One. Two", {"name": "Rex"}, {"any": [1]}]
    server = start(answers=answers, settings={"api_key": ["none"]})
    server.headers["Authorization"] = "Bearer none"
    assert [model.id for model in server.openai.models.list()] == ["treadle", "treadle-run", "treadle-reason"]
    hints = {"n": 1, "frequency_penalty": 0.5, "user": "u", "metadata": {"a": "b"}, "extra_body": {"top_k": 40}}
    done = server.chat.create(**ASK | {"model": "org/other"}, temperature=0.7, top_p=0.9, seed=1, **hints)
    assert (done.choices[0].message.content, done.choices[0].finish_reason, done.model) == ("Paris", "stop", "treadle")
    assert server.get(f"/v1/runs/{done.id}").json()["answer"] == "Paris"
    assert 'return "Paris"' in treadle("show", done.id).stdout
    cut = server.chat.create(**ASK, max_tokens=2).choices[0]
    assert cut.finish_reason == "length" and cut.message.content and "A long an".startswith(cut.message.content)
    assert server.chat.create(**ASK, stop=".").choices[0].message.content == "One"
    assert server.chat.parse(**ASK, response_format=Pet).choices[0].message.parsed == Pet(name="Rex")
    assert (
        server.chat.create(**ASK, response_format={"type": "json_object"}).choices[0].message.content == '{"any": [1]}'
    )


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"n": 2}, "`n` cannot be honoured"),
        ({"logit_bias": {"1": 5}}, "`logit_bias` cannot be honoured"),
        ({"temperature": 3}, "temperature"),
        ({"tool_choice": "required"}, "there are no tools"),
        ({"tools": [WEATHER], "tool_choice": {"type": "function", "function": {"name": "x"}}}, "names x"),
        ({"tools": [WEATHER, WEATHER]}, "two tools are named weather"),
        ({"tools": [{"function": {"name": "x", "parameters": {"type": "string"}}}]}, "schema of an object"),
        ({"tools": [{"function": {"name": "x", "parameters": {"$ref": "other.json"}}}]}, "never fetched"),
        ({"messages": [{"role": "tool", "tool_call_id": "c", "content": "1"}]}, "no call before it"),
        ({"messages": [{"role": "assistant", "content": "Hi"}]}, "the last message"),
        ({"messages": [{"role": "system", "content": "Hi"}]}, "give a message"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}, "only text"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_what_cannot_be_honoured_is_refused(start, given, problem):
    with pytest.raises(openai.BadRequestError, match=problem):
        start().chat.create(**ASK | given)


def test_an_unknown_model_and_a_run_that_fails(start):
    server = start()
    with pytest.raises(openai.NotFoundError, match="treadle-reason"):
        server.chat.create(**ASK | {"model": "treadle-reson"})
    with pytest.raises(openai.NotFoundError, match="use /v1/chat/completions"):
        server.openai.responses.create(model="treadle", input="Hi")
    with pytest.raises(openai.UnprocessableEntityError, match="ended as failed"):
        server.chat.create(**ASK)
    with pytest.raises(openai.APIError, match="ended as failed"):
        list(server.chat.create(**ASK, stream=True))


def test_text_arrives_while_it_is_being_written(start):
    heard, text = threading.Event(), "\n猫 sat on the mat."

    class Slow(ScriptedEngine):
        async def generate(self, request):
            count = 0
            async for chunk in super().generate(request):
                if (count := count + 1) == 8:
                    assert await asyncio.to_thread(heard.wait, 20)
                yield chunk

    server, pieces = start(engine=Slow(answers=[text])), []
    for chunk in server.chat.create(**ASK, stream=True, stream_options={"include_usage": True}):
        if chunk.choices and (piece := chunk.choices[0].delta.content):
            pieces.append(piece)
            heard.set()
    assert "".join(pieces) == text and len(pieces) > 1 and chunk.usage.completion_tokens > 8


def test_a_json_string_is_streamed_as_json(start):
    server = start(answers=['Say "hi" twice'])
    form = {"type": "json_schema", "json_schema": {"name": "line", "schema": {"type": "string"}}}
    chunks = server.chat.create(**ASK, stream=True, response_format=form)
    assert json.loads("".join(chunk.choices[0].delta.content or "" for chunk in chunks)) == 'Say "hi" twice'


@pytest.mark.parametrize("streamed", [False, True])
def test_parallel_calls_and_their_results(start, streamed):
    steps = [calls("weather", city="Oslo"), calls("weather", city="Rome")]
    server = start(steps, [f"\n{CALL}", f"\n{CALL}", "", "Cold, and hot."])

    def reply(messages):
        if not streamed:
            return server.chat.create(model="treadle", messages=messages, tools=[WEATHER]).choices[0]
        with server.chat.stream(model="treadle", messages=messages, tools=[WEATHER]) as stream:
            return stream.get_final_completion().choices[0]

    first = reply(ASK["messages"])
    made = first.message.tool_calls
    assert first.finish_reason == "tool_calls" and not first.message.content and made[0].id != made[1].id
    assert [calls(c.function.name, **json.loads(c.function.arguments)) for c in made] == steps
    results = [
        {"role": "tool", "tool_call_id": c.id, "content": text} for c, text in zip(made, ("-3", "30"), strict=True)
    ]
    assert reply([*ASK["messages"], first.message, *reversed(results)]).message.content == "Cold, and hot."
    assert last_turn(server.engine.prompts[-1]).split()[1::3] == ["-3", "30"]


def test_usage_counts_the_conversation_once(start):
    server = start([calls("weather", city="Oslo")], [CALL, "", "Here."])
    called, written = (server.chat.create(**ASK, tools=[WEATHER], temperature=1) for _ in range(2))
    vocabulary = server.engine.chat.vocabulary
    prompt = len(vocabulary.encode_template(server.engine.prompts[-1]))
    assert called.usage.prompt_tokens == written.usage.prompt_tokens == pytest.approx(prompt, abs=4)
    assert called.usage.completion_tokens > written.usage.completion_tokens == len(vocabulary.encode("Here."))
    assert server.get(f"/v1/runs/{called.id}").json()["usage"]["prompt_tokens"] >= 3 * called.usage.prompt_tokens


def test_the_interpreter_and_the_chain(start):
    edit = {"hypothesis": "So.", "conclusion": "extend", "text": "Yes.", "is_finished": True, "finished_reason": "So."}
    document = "Filler about the weather.\n\n" * 9000 + "The cat is called Tom.\n\n" + "More filler.\n\n" * 50
    searching = [read("message", find="cat"), leaf("Name?", ["passages"]), ret("answer")]
    server = start([value("Rome. Or not"), edit, *searching], ["Tom"])
    assert server.chat.create(**ASK | {"model": "treadle-run"}, stop=["."]).choices[0].message.content == "Rome"
    assert server.chat.create(**ASK | {"model": "treadle-reason"}, temperature=0.5).choices[0].message.content == "Yes."
    long = [{"role": "user", "content": f"{document}What is the cat called?"}]
    assert server.chat.create(model="treadle", messages=long).choices[0].message.content == "Tom"
    assert "What is the cat called?" in last_turn(server.engine.prompts[-1])


def test_leaving_a_streamed_completion_cancels_its_run(start):
    server = start([call("wait")], tools=[Gate().tool])
    with server.chat.create(**ASK, stream=True) as stream:
        name = next(stream).id
    until(lambda: status(server, name) == "cancelled")


async def test_pydantic_ai(start):
    from pydantic_ai import Agent, NativeOutput
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    steps = [calls("weather", city="Oslo"), calls("final_result", name="Flake"), calls("weather", city="Bern")]
    server = start(steps, ["", "", CALL, "", "Done", {"name": "Rex"}, "Hello there."])
    model = OpenAIChatModel("treadle", provider=OpenAIProvider(base_url=server.url, api_key="none"))
    assert (await Agent(model, tools=[weather], output_type=Pet).run("Name a pet.")).output == Pet(name="Flake")
    assert "Snow in Oslo" in server.engine.prompts[-1]
    assert (await Agent(model, tools=[weather], output_type=NativeOutput(Pet)).run("Again.")).output == Pet(name="Rex")
    assert "Snow in Bern" in server.engine.prompts[-1]
    async with Agent(model, instructions="Greet.").run_stream("Hi") as streamed:
        assert await streamed.get_output() == "Hello there."


async def test_pydantic_ai_with_a_rich_type(start):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    class Visit(BaseModel):
        pets: list[Pet] = Field(min_length=1, description="Who comes")
        day: datetime.date
        kind: Literal["check", "shot"]
        room: str = Field(pattern=r"^[A-Z]\d+$")
        kilos: dict[str, float]
        slot: tuple[int, int]
        note: str | None = None

    visit = {"pets": [{"name": "Rex"}], "day": "2025-03-04", "kind": "shot", "room": "B2", "kilos": {"Rex": 4.5}}
    visit |= {"slot": [9, 10], "note": None}
    server = start([calls("final_result", **visit)], [""])
    model = OpenAIChatModel("treadle", provider=OpenAIProvider(base_url=server.url, api_key="none"))
    async with Agent(model, output_type=Visit).run_stream("Book Rex in.") as streamed:
        assert await streamed.get_output() == Visit(**visit)


def test_langchain(start):
    from langchain_core.messages import HumanMessage
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    server = start([calls("weather", city="Oslo"), calls("Pet", name="Tom")], [CALL, "", "Snow.", {"name": "Rex"}])
    model, function = ChatOpenAI(model="treadle", base_url=server.url, api_key="none"), tool(weather)
    messages = [HumanMessage("Weather in Oslo?")]
    messages.append(model.bind_tools([function]).invoke(messages))
    messages.append(function.invoke(messages[-1].tool_calls[0]))
    assert "".join(chunk.content for chunk in model.bind_tools([function]).stream(messages)) == "Snow."
    assert "Snow in Oslo" in last_turn(server.engine.prompts[-1])
    assert model.with_structured_output(Pet).invoke("A dog") == Pet(name="Rex")
    assert model.with_structured_output(Pet, method="function_calling").invoke("A cat") == Pet(name="Tom")


async def test_llamaindex(start):
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.core.prompts import PromptTemplate
    from llama_index.core.tools import FunctionTool
    from llama_index.llms.openai_like import OpenAILike

    steps = [calls("weather", city="Oslo"), calls("Pet", name="Rex"), calls("weather", city="Bern")]
    server = start(steps, ["Hi.", "Hello there.", CALL, CALL, "", "Snow."])
    model = OpenAILike(
        model="treadle", api_base=server.url, api_key="none", is_chat_model=True, is_function_calling_model=True
    )
    assert model.complete("Hi").text == "Hi."
    assert "".join(part.delta for part in model.stream_complete("Hi")) == "Hello there."
    assert model.predict_and_call([FunctionTool.from_defaults(weather)], "Oslo?").response == "Snow in Oslo"
    assert model.structured_predict(Pet, PromptTemplate("A dog")) == Pet(name="Rex")
    assert str(await FunctionAgent(llm=model, tools=[weather]).run("Bern?")) == "Snow."
    assert "Snow in Bern" in last_turn(server.engine.prompts[-1])
