"""The page says what a provider or a recorded app did with a request."""

import openai
from playwright.sync_api import expect

import turnlog
from tests.gateway.gateway import assistant, system, user
from tests.provider import calls, says
from tests.talk import small_talk
from tests.turn.test_attachments import png
from tests.turn.test_recovery import FILTER, dropping_silently, refusing


def client(log, provider):
    provider.strict = False
    recording = log.http_client(conversation="chat")
    return openai.OpenAI(base_url=provider.url, api_key="key", http_client=recording)


def expect_reason(tab, group, text, reason):
    row = tab.rows(group).filter(has_text=text).last
    row.locator("summary").click()
    expect(row).to_contain_text(reason)


def test_what_the_provider_held(visit, log, provider):
    responses = client(log, provider).responses
    first = responses.create(model="test", input="I am Ann")
    responses.create(model="test", input="Who am I?", previous_response_id=first.id)
    tab = visit("#/c/chat/request/last")

    expect(tab.page.locator(".badges")).to_contain_text("The model saw more than these bytes")
    expect(tab.button("Held by the provider 2")).to_be_visible()
    expect_reason(tab, "held", "I am Ann", "the provider held it")


def test_a_result_that_the_client_cleared_and_a_side_call(visit, log, provider):
    provider.will(calls(("weather", {})), "Sunny.", "Welcome.", "A title")
    create = client(log, provider).chat.completions.create
    history = [system("Be brief."), user("How is the weather in Oslo?")]
    history.append(create(model="test", messages=history).choices[0].message.to_dict())
    result = {"role": "tool", "tool_call_id": "call_0", "content": "Sun all day"}
    create(model="test", messages=[*history, result])
    cleared = {**result, "content": "[cleared]"}
    create(model="test", messages=[*history, cleared, assistant("Sunny."), user("Thanks")])
    create(model="small", messages=[user("Give a title for: How is the weather in Oslo?")])

    tab = visit("#/c/chat/request/3")
    expect_reason(tab, "clipped", "Sun all day", "The client cut or changed it")
    tab.page.goto(f"{tab.url}#/c/chat/request/4")
    expect(tab.page.locator(".badges")).to_contain_text("A side call")


def test_what_the_provider_refused(visit, chat, provider):
    provider.rule = refusing("image_url", "Invalid image")
    chat.ask(["Look", turnlog.ImagePart(url=png(9, 9))])
    provider.will(says("I cannot", finish="content_filter"))
    chat.ask("Something rude")
    provider.rule = refusing("rude", FILTER)
    chat.ask("Something else")

    tab = visit("#/c/chat")
    expect(tab.page.get_by_text("Refused by the provider")).to_be_visible()
    tab.page.goto(f"{tab.url}#/c/chat/request/last")
    expect_reason(tab, "clipped", "Look", "without its attachments")
    expect_reason(tab, "left-out", "Something rude", "the provider refused it")


def test_what_the_provider_dropped_unread(visit, chat, provider):
    provider.rule = dropping_silently(1_000)
    chat.extend(small_talk(110))
    chat.ask("Go on")
    tab = visit("#/c/chat/request/last")
    expect(tab.page.locator(".badges")).to_contain_text("The provider read only 1,000 tokens")
