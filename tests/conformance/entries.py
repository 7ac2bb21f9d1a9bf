"""Every way into the log, each able to play the same exchange in the conversation `c`.

An exchange is a question, steps and a reply. A step is the cities whose weather the model asks for
at once. Their results come back in the opposite order.
"""

import json
from contextlib import closing
from itertools import count
from pathlib import Path

import anthropic
import anyio
import openai
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from openai.types.responses import Response

import turnlog
from tests.gateway.gateway import Gateway
from tests.provider import calls, says
from tests.talk import assistant, result, user
from turnlog.adapters.agents_session import TurnlogSession

USAGE = (120, 7)


def weather(city: str) -> str:
    """The weather in a city."""
    return f"{city}: " + "mild, " * 12


TOOLS = [turnlog.Tool(weather).schema]


def arguments(city):
    return json.dumps({"city": city}, separators=(",", ":"))


class Entry:
    """`meanwhile` is called while each reply is on its way, by those entries that make requests."""

    def __init__(self, log, provider):
        self.log, self.provider = log, provider
        self.meanwhile = lambda: None
        self._ids = count(1)

    @property
    def chat(self):
        return self.log.conversation("c")

    def script(self, steps, reply):
        def after_meanwhile(answer):
            return lambda body: (self.meanwhile(), answer)[1]

        asked = [[("weather", arguments(city)) for city in step] for step in steps]
        answers = [*(calls(*step, usage=USAGE) for step in asked), says(reply, usage=USAGE)]
        self.provider.will(*map(after_meanwhile, answers))

    def with_ids(self, steps):
        return [{f"id{next(self._ids)}": city for city in step} for step in steps]


class Ask(Entry):
    def play(self, question, steps, reply):
        self.script(steps, reply)
        self.chat.ask(question, tools=[weather], max_steps=200)


class Send(Entry):
    def play(self, question, steps, reply):
        async def stream():
            async with self.chat.send(question, tools=[weather], max_steps=200) as turn:
                assert [update.type async for update in turn][-1] == "completed"

        self.script(steps, reply)
        anyio.run(stream)


def results_for(message):
    asked = reversed(message.get("tool_calls") or ())
    return [result(weather(**json.loads(c["function"]["arguments"])), c["id"]) for c in asked]


class PrepareForOpenAI(Entry):
    def prepare(self, question):
        return self.chat.prepare(question, tools=TOOLS)

    def play(self, question, steps, reply):
        self.script(steps, reply)
        with openai.OpenAI(base_url=self.provider.url, api_key="test-key") as client:
            while True:
                response = client.chat.completions.create(**json.loads(self.prepare(question).body))
                if not self.chat.add_reply(response).tool_calls:
                    return
                self.chat.extend(results_for(response.choices[0].message.to_dict()))
                question = None


class AsyncPrepare(PrepareForOpenAI):
    def prepare(self, question):
        return anyio.run(lambda: self.chat.aprepare(question, tools=TOOLS))


def anthropic_message(*blocks):
    usage = dict(zip(("input_tokens", "output_tokens"), USAGE, strict=True))
    fields = {"id": "m", "type": "message", "role": "assistant", "model": "claude", "usage": usage}
    return anthropic.types.Message(**fields, content=blocks, stop_reason="end_turn")


def tool_uses(step):
    uses = [{"id": id, "input": {"city": city}} for id, city in step.items()]
    return [{"type": "tool_use", "name": "weather", **use} for use in uses]


def tool_results(step):
    results = [{"tool_use_id": id, "content": weather(city)} for id, city in step.items()]
    return user([{"type": "tool_result", **found} for found in reversed(results)])


class PrepareForAnthropic(Entry):
    def play(self, question, steps, reply):
        for step in [*self.with_ids(steps), None]:
            self.chat.prepare(question, model="anthropic:claude", tools=TOOLS)
            self.meanwhile()
            blocks = tool_uses(step) if step else [{"type": "text", "text": reply}]
            self.chat.add_reply(anthropic_message(*blocks))
            self.chat.extend([tool_results(step)] if step else [])
            question = None


def call_items(step):
    calls = [{"call_id": id, "arguments": arguments(city)} for id, city in step.items()]
    return [{"type": "function_call", "name": "weather", **call} for call in calls]


def output_items(step):
    outputs = [{"call_id": id, "output": weather(city)} for id, city in step.items()]
    return [{"type": "function_call_output", **output} for output in reversed(outputs)]


def message_item(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "role": "assistant", "id": "m", "content": content}


class PrepareForResponses(Entry):
    def play(self, question, steps, reply):
        usage = dict(zip(("input_tokens", "output_tokens"), USAGE, strict=True))
        for step in [*self.with_ids(steps), None]:
            self.chat.prepare(question, tools=TOOLS)
            self.meanwhile()
            output = call_items(step) if step else [message_item(reply)]
            self.chat.add_reply(Response.construct(object="response", output=output, usage=usage))
            self.chat.extend(output_items(step) if step else [])
            question = None


class GatewayAsSent(Entry):
    """Its client holds the history, and sends the running exchange."""

    use_policy = False

    def play(self, question, steps, reply):
        self.script(steps, reply)
        self.provider.strict = self.use_policy  # the provider's own call ids repeat
        messages = [user(question)]
        with closing(Gateway(self.log, self.use_policy)) as gateway:
            while (messages := gateway.ask(messages, "c", tools=TOOLS))[-1].get("tool_calls"):
                messages += results_for(messages[-1])


class GatewayByPolicy(GatewayAsSent):
    use_policy = True


class Transcribed(Entry):
    """An entry that is told of the exchange afterwards, in Chat Completions' shape by default."""

    def play(self, question, steps, reply):
        told = [message for step in self.with_ids(steps) for message in self.step(step)]
        self.store([self.question(question), *told, self.reply(reply)])

    question, reply = staticmethod(user), staticmethod(assistant)

    def step(self, step):
        functions = {id: {"name": "weather", "arguments": arguments(c)} for id, c in step.items()}
        calling = assistant(None, tool_calls=[{"id": id, "function": functions[id]} for id in step])
        return [calling, *results_for(calling)]

    def store(self, messages):
        self.chat.extend(messages)


class Extend(Transcribed):
    pass


class ExtendAnthropic(Transcribed):
    def step(self, step):
        return [assistant(anthropic_message(*tool_uses(step)).content), tool_results(step)]


class ExtendResponses(Transcribed):
    reply = staticmethod(message_item)

    def step(self, step):
        return [*call_items(step), *output_items(step)]


class ExtendLangChain(Transcribed):
    question, reply = HumanMessage, AIMessage

    def step(self, step):
        asked = [{"id": id, "name": "weather", "args": {"city": c}} for id, c in step.items()]
        results = [ToolMessage(weather(city), tool_call_id=id) for id, city in step.items()]
        return [AIMessage("", tool_calls=asked), *reversed(results)]


class Add(Transcribed):
    def store(self, messages):
        for message in messages:
            self.chat.add(**message)


class Write(Transcribed):
    def store(self, messages):
        batch = turnlog.Batch()
        for message in messages:
            batch.add(**message)
        self.chat.write(batch)


class Session(ExtendResponses):
    def store(self, messages):
        anyio.run(TurnlogSession("c", self.log).add_items, messages)


class Import(Transcribed):
    so_far = ()

    def store(self, messages):
        self.so_far = [*self.so_far, *messages]
        Path("c.json").write_text(json.dumps({"id": "c", "messages": self.so_far}))
        assert self.log.import_file("c.json").ok


PREPARING = [PrepareForOpenAI, AsyncPrepare, PrepareForAnthropic, PrepareForResponses]
PLANNING = [Ask, Send, *PREPARING, GatewayByPolicy]
REQUESTING = [*PLANNING, GatewayAsSent]
EXTENDING = [Extend, ExtendAnthropic, ExtendResponses, ExtendLangChain]
ALL = [*REQUESTING, *EXTENDING, Add, Write, Session, Import]
