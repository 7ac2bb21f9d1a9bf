"""What a long conversation costs is counted in bytes and elements, which no machine changes."""

import re

from playwright.sync_api import expect

import turnlog
from tests.page.browsing import exchanges

MOST_BYTES = 200_000


def test_100_000_messages_open_with_one_page_in_the_chat_and_the_inspector(visit, log):
    chat = log.conversation("chat", policy=turnlog.Policy(max_tokens=2_000, recall=False))
    first = chat.extend(exchanges(50_000))[0]
    chat.ask("And the very first?", quote=first.seq)
    tab = visit("#/c/chat")

    expect(tab.replies.last).to_be_in_viewport()
    expect(tab.page.locator(".message-count")).to_have_text("100,002 messages")
    expect(tab.messages).to_have_count(50)
    tab.link("What the model saw").click()
    expect(tab.rows("quoted")).to_contain_text("user line 0")

    assert tab.page.locator(".row").count() <= 300
    received = """performance.getEntriesByType("resource")
        .filter(({ name }) => name.includes("/api/"))
        .reduce((sum, { decodedBodySize }) => sum + decodedBodySize, 0)"""
    assert tab.page.evaluate(received) < MOST_BYTES
    tab.button("Left out …").click()
    expect(tab.rows("left-out").last).to_be_in_viewport()
    tab.page.locator(".ribbon").click()
    expect(tab.page.locator(".row:focus-within")).to_contain_text(re.compile(r"line 2[45]\d{3}"))


def test_scrolling_loads_pages_keeps_its_place_and_drops_the_far_end(visit, chat):
    chat.extend(exchanges(250))
    tab = visit("#/c/chat")

    for oldest in range(225, 50, -25):
        expect(tab.questions.first).to_have_text(f"user line {oldest}")
        tab.page.locator(".thread").evaluate("(thread) => thread.scrollTo(0, 0)")
        expect(tab.questions.first).to_have_text(f"user line {oldest - 25}")
        expect(tab.page.get_by_text(f"user line {oldest}", exact=True)).to_be_in_viewport()

    expect(tab.messages).to_have_count(300)
    tab.button("Go to the newest message").click()
    expect(tab.page.get_by_text("assistant line 249")).to_be_in_viewport()


def test_an_old_message_opens_in_place_and_sending_returns_to_the_end(visit, chat):
    old = chat.extend(exchanges(250))[200]
    tab = visit(f"#/c/chat/message/{old.seq}")
    found = tab.messages.get_by_text(old.text, exact=True)
    expect(found).to_be_in_viewport()
    tab.link("Inspector").click()
    tab.link("Chat").click()
    expect(found).to_be_in_viewport()

    tab.ask("Back to now")

    expect(tab.reply_texts.last).to_have_text("Reply 1.")
    expect(tab.replies.last).to_be_in_viewport()


def test_the_inspector_pages_back_to_the_first_message_and_request(visit, chat):
    for n in range(70):
        chat.prepare(f"user line {n}")
        chat.add("assistant", f"assistant line {n}")
    tab = visit("#/c/chat/request/last", viewport={"width": 420, "height": 900})
    expect(tab.page.get_by_text("requests 11 to 70")).to_be_visible()

    tab.button("Show earlier messages").click()
    expect(tab.rows("sent")).to_have_count(139)
    expect(tab.button("Show earlier messages")).to_have_count(0)
    tab.page.get_by_role("slider").press("Home")

    expect(tab.page.get_by_text("requests 1 to 60")).to_be_visible()
    expect(tab.rows("sent")).to_have_count(1)
