"""An app in each wire format, on that format's own SDK. It keeps its history as apps do."""

import anthropic
import openai

_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}


class App:
    """`history` is in the format's own shapes. `options` go into each call."""

    model = "openai:test"

    def __init__(self, url, stream=False, prompt="Be brief.", key="operator", **client):
        self.stream, self.prompt, self.history, self.options = stream, prompt, [], {}
        self.client = self.connect(url, api_key=key, max_retries=0, **client)

    def connect(self, url, **options):
        return openai.OpenAI(base_url=url, **options)

    def say(self, text):
        """Ask, and answer each tool call, until the model has finished."""
        self.history.append({"role": "user", "content": text})
        while calls := self.call():
            self.answer(calls, f"Sunny, says result {len(self.history)}.")


class ChatApp(App):
    def call(self):
        tools = [{"type": "function", "function": {"name": "weather", "parameters": _SCHEMA}}]
        messages = [{"role": "system", "content": self.prompt}, *self.history]
        options = {"model": "test", "messages": messages, "tools": tools, **self.options}
        if self.stream:
            with self.client.chat.completions.stream(**options) as streaming:
                response = streaming.get_final_completion()
        else:
            response = self.client.chat.completions.create(**options)
        self.history.append(reply := response.choices[0].message)
        return [call.id for call in reply.tool_calls or ()]

    def answer(self, calls, text):
        self.history += [{"role": "tool", "tool_call_id": id, "content": text} for id in calls]

    def clear_results(self, keep):
        results = [m for m in self.history if isinstance(m, dict) and m["role"] == "tool"]
        for result in results[:-keep]:
            result["content"] = "[cleared]"


class ResponsesApp(App):
    def call(self):
        tools = [{"type": "function", "name": "weather", "parameters": _SCHEMA}]
        options = {"model": "test", "instructions": self.prompt, "input": self.history}
        options |= {"tools": tools, **self.options}
        if self.stream:
            *_, last = self.client.responses.create(**options, stream=True)
            self.response = last.response
        else:
            self.response = self.client.responses.create(**options)
        self.history += self.response.output
        return [item.call_id for item in self.response.output if item.type == "function_call"]

    def answer(self, calls, text):
        self.history += [
            {"type": "function_call_output", "call_id": id, "output": text} for id in calls
        ]

    def clear_results(self, keep):
        results = [item for item in self.history if isinstance(item, dict) and "output" in item]
        for result in results[:-keep]:
            result["output"] = "[cleared]"


class AnthropicApp(App):
    model = "anthropic:test"

    def connect(self, url, **options):
        return anthropic.Anthropic(base_url=url.removesuffix("/v1"), **options)

    def call(self):
        *earlier, newest = self.history
        content = newest["content"]
        *blocks, last = [{"type": "text", "text": content}] if type(content) is str else content
        if newest["role"] == "user":  # the cache mark moves on with each call
            newest = {
                **newest,
                "content": [*blocks, last | {"cache_control": {"type": "ephemeral"}}],
            }
        options = {"model": "test", "system": self.prompt, "messages": [*earlier, newest]}
        options |= {"tools": [{"name": "weather", "input_schema": _SCHEMA}], "max_tokens": 1_000}
        if self.stream:
            with self.client.messages.stream(**options, **self.options) as streaming:
                reply = streaming.get_final_message()
        else:
            reply = self.client.messages.create(**options, **self.options)
        self.history.append({"role": "assistant", "content": reply.content})
        return [block.id for block in reply.content if block.type == "tool_use"]

    def answer(self, calls, text):
        results = [{"type": "tool_result", "tool_use_id": id, "content": text} for id in calls]
        self.history.append({"role": "user", "content": results})

    def clear_results(self, keep):
        lists = [m["content"] for m in self.history if m["role"] == "user"]
        for result in [b for blocks in lists if type(blocks) is list for b in blocks][:-keep]:
            result["content"] = "[cleared]"


APPS = [ChatApp, ResponsesApp, AnthropicApp]
