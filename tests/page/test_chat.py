import re
import threading

import pytest
from playwright.sync_api import expect

import turnlog
from tests.page.browsing import exchanges
from tests.provider import HANG, calls, refuses, says
from tests.server.serving import TOKEN
from tests.talk import rewrite
from turnlog.adapters.server import Limits, create_app
from turnlog.adapters.steps.moderators import WordListModerator

HTML = '<img src=x onerror="document.title=1"><script>document.title=1</script><b>bold</b>'


def test_a_reply_streams_as_markdown_and_the_gauges_follow(visit, provider, log):
    go_on = threading.Event()
    provider.will(says("Use **this**:\n\n```sh\nls <dir>", go_on, "\n```\n\n- one\n- two"))
    tab = visit(permissions=["clipboard-read", "clipboard-write"])
    tab.send("How do I list files?")

    expect(tab.page.locator(".streaming strong")).to_have_text("this")
    expect(tab.page.locator(".streaming pre")).to_have_text("ls <dir>")
    go_on.set()
    tab.wait_for_the_ending()

    expect(tab.replies.get_by_role("listitem")).to_have_text(["one", "two"])
    expect(tab.page.locator("#announcer")).to_contain_text("Use this:")
    tab.button("Copy code").click()
    assert tab.page.evaluate("navigator.clipboard.readText()") == "ls <dir>\n"
    expect(tab.sessions).to_have_text(["How do I list files?"])
    expect(tab.page.locator(".message-count")).to_have_text("2 messages")
    tokens = log.find(log.sessions()[0].id).context().tokens
    expect(tab.page.get_by_role("meter")).to_have_text(f"{tokens} / 16,000 tokens")


def test_stop_keeps_the_text_and_marks_the_reply_interrupted(visit, provider):
    provider.will(says("So far", HANG))
    tab = visit()
    tab.send("Go on for ever")
    expect(tab.reply_texts).to_have_text("So far")

    tab.button("Stop").click()

    expect(tab.page.locator("article.interrupted")).to_contain_text("So farInterrupted")
    assert provider.hung_up.wait(30)


def test_a_reload_in_mid_reply_loses_and_repeats_nothing(visit, provider):
    go_on = threading.Event()
    provider.will(says("Before, ", go_on, "after.", HANG))
    tab = visit()
    tab.send("Tell me")
    expect(tab.reply_texts).to_have_text("Before,")
    tab.composer.fill("my next thought")

    tab.page.reload()

    expect(tab.reply_texts).to_have_text("Before,")
    go_on.set()
    expect(tab.reply_texts).to_have_text("Before, after.")
    expect(tab.questions).to_have_text(["Tell me"])
    expect(tab.composer).to_have_value("my next thought")
    tab.press("Escape")
    expect(tab.page.locator("article.interrupted")).to_be_visible()
    assert len(provider.received) == 1


def test_a_stream_that_is_cut_resumes_where_it_stopped(visit, provider):
    go_on = threading.Event()
    provider.will(says("Before, ", go_on, "after.", HANG))
    tab = visit()
    tab.tolerate("net::ERR_")
    tab.send("Tell me")
    expect(tab.reply_texts).to_have_text("Before,")

    with tab.page.expect_request(lambda request: "last-event-id" in request.headers):
        tab.page.evaluate("window.stop()")
    go_on.set()

    expect(tab.reply_texts).to_have_text("Before, after.")
    assert len(provider.received) == 1


def test_a_reply_stays_in_its_own_conversation_while_another_is_open(visit, provider, log, chat):
    log.conversation("other").add("user", "Elsewhere")
    chat.add("user", "Here")
    go_on = threading.Event()
    provider.will(says("Half", go_on, " and whole", HANG))
    tab = visit("#/c/chat")
    tab.send("Tell me")
    expect(tab.reply_texts).to_have_text("Half")

    tab.link("Elsewhere").click()
    expect(tab.questions).to_have_text(["Elsewhere"])
    go_on.set()
    expect(tab.replies).to_have_count(0)
    tab.page.go_back()

    expect(tab.reply_texts).to_have_text("Half and whole")


def test_a_quote_can_be_cancelled_and_reaches_the_model_when_it_is_not(visit, provider, chat):
    chat.extend(exchanges(2))
    tab = visit("#/c/chat")
    bar = tab.page.get_by_role("group", name="Quoting")

    tab.button("Quote", tab.messages.first).click()
    expect(bar).to_contain_text("user line 0")
    tab.button("Cancel the quote").click()
    expect(bar).to_be_hidden()
    tab.ask("Without")
    tab.button("Quote", tab.replies.first).click()
    tab.ask("With")

    without, _, quoting, _ = chat.history(4)
    assert (without.quotes, quoting.quotes) == ((), (chat.history()[1].seq,))
    expect(bar).to_be_hidden()
    tab.link("assistant line 0", tab.messages).click()
    expect(tab.replies.first).to_be_focused()


def test_a_citation_opens_its_snippet_and_a_tool_call_its_result(visit, provider, opened):
    def stock(item: str):
        """How many are left."""
        return "7 left"

    passages = [turnlog.Passage(id="kb-1", title="Returns", text="Within 30 days.")]
    log = opened(model=provider.model(), retriever=lambda _: passages, tools=[stock])
    provider.will(calls(("stock", {"item": "tank"})), "You may.")
    tab = visit(log=log)
    tab.ask("May I return it?")
    expect(tab.page.get_by_text("Within 30 days.")).to_be_hidden()

    tab.button("1 Returns").click()
    tab.page.get_by_text("Result from stock").click()

    expect(tab.page.get_by_text("Within 30 days.")).to_be_visible()
    expect(tab.page.get_by_text("7 left")).to_be_visible()


def test_a_failed_reply_says_why_and_can_be_regenerated(visit, provider):
    provider.will(refuses(400, "no such model"), "Better now.")
    tab = visit()
    tab.ask("Hello")
    expect(tab.page.locator("article.failed")).to_contain_text(re.compile("Failed.*no such model"))

    tab.button("Regenerate").click()

    expect(tab.reply_texts).to_have_text(["Better now."])
    expect(tab.messages).to_have_count(2)


def test_a_suggestion_is_sent_and_a_blocked_reply_is_not_shown(visit, provider, opened):
    moderator = WordListModerator(["password"])
    log = opened(model=provider.model(), moderator=moderator, suggester=lambda _: ["Tell me more"])
    provider.will("Hello.", "The password is 1234.")
    tab = visit(log=log)
    tab.ask("Hello")

    tab.button("Tell me more").click()

    expect(tab.page.locator("article.rejected")).to_contain_text("Rejected by moderation")
    expect(tab.page.locator("main")).not_to_contain_text("1234")


def test_an_edit_asks_before_it_withdraws_later_questions(visit, provider, chat):
    chat.extend(exchanges(2))
    provider.will("A new answer.")
    tab = visit("#/c/chat")

    tab.button("Edit", tab.messages.first).click()
    tab.page.get_by_role("textbox", name="Edit").fill("Reworded")
    tab.press("Enter")
    tab.button("Withdraw", tab.dialog).click()

    expect(tab.reply_texts).to_have_text(["A new answer."])
    expect(tab.questions).to_have_text(["Reworded"])


def test_html_stays_text_everywhere_and_no_image_loads(visit, provider, chat):
    markdown = f"{HTML} ![pixel]({provider.url}/pixel.png) [link](javascript:document.title=1)"
    provider.will(markdown)
    image = {"type": "image_url", "image_url": f"{provider.url}/photo.png"}
    citation = {"id": HTML, "title": HTML, "snippet": HTML}
    chat.add("user", [HTML, image], speaker=HTML)
    chat.add("assistant", "Noted.", citations=[citation])
    chat.rename(HTML)
    tab = visit("#/c/chat")
    made_from_text = tab.page.locator(".app :is(script, [onerror], [href^=javascript]), main img")

    tab.ask(HTML)
    tab.page.locator(".chip").click()
    tab.page.get_by_role("searchbox").fill("bold")

    expect(tab.page.locator(".snippet").last).to_contain_text("<b>bold</b>")
    expect(tab.reply_texts.last).to_contain_text(HTML)
    expect(tab.title).to_have_text(HTML)
    expect(made_from_text).to_have_count(0)
    tab.link("What the model saw").click()
    expect(tab.part("question")).to_contain_text(HTML)
    expect(made_from_text).to_have_count(0)
    assert len(provider.headers) == 1


def test_enter_sends_but_not_with_shift_or_while_composing(visit, provider):
    tab = visit()
    tab.composer.fill("line")
    tab.composer.press("Shift+Enter")
    input_method = tab.page.context.new_cdp_session(tab.page)
    input_method.send(
        "Input.imeSetComposition", {"text": "nihao", "selectionStart": 5, "selectionEnd": 5}
    )

    input_method.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"})
    input_method.send("Input.insertText", {"text": "你好"})
    tab.composer.dispatch_event("keydown", {"key": "Enter", "keyCode": 229})  # as Safari does
    expect(tab.composer).to_have_value("line\n你好")
    tab.press("Enter")

    expect(tab.reply_texts).to_have_text("Reply 1.")
    assert provider.requests[0]["messages"][-1]["content"] == "line\n你好"


def test_a_refused_message_is_handed_back(visit, log):
    tab = visit(app=create_app(log, token=TOKEN, limits=Limits(body_bytes=100)))
    tab.tolerate("status of 413")

    tab.send("long " * 50)

    expect(tab.page.get_by_role("alert")).to_contain_text("100 bytes")
    expect(tab.composer).to_have_value("long " * 50)


def test_a_compaction_is_marked_where_it_happened_and_opens_to_its_summary(visit, demo):
    tab = visit("#/c/demo")
    marks, summary = tab.page.locator(".compaction", has_text="summarised"), demo.summaries()[0]
    expect(marks).to_have_count(len(demo.summaries()))

    marks.first.locator("summary").click()

    expect(marks.first.get_by_text(summary.text)).to_be_visible()
    first_kept = demo.history(1, after=summary.through)[0]
    expect(tab.page.locator(".compaction + article").first).to_contain_text(first_kept.text)


def test_a_truncation_is_marked_in_the_chat_and_on_the_chart(visit, log):
    policy = turnlog.Policy(max_tokens=200, strategy="truncate", recall=False)
    chat = log.conversation("chat", policy=policy)
    for n in range(8):
        chat.ask(f"Question {n}, " + "with many more words " * 5)
    tab = visit("#/c/chat")

    expect(tab.page.get_by_text("Messages above were left out")).to_be_visible()
    tab.link("Inspector").click()
    expect(tab.page.locator(".slot.compacted").first).to_be_visible()


def test_with_no_model_it_reads_and_says_how_to_set_one(visit, demo, opened):
    tab = visit("#/c/demo", log=opened())

    expect(tab.page.get_by_text("turnlog serve --model")).to_be_visible()
    expect(tab.composer).to_have_count(0)
    tab.link("What the model saw").first.click()
    tab.expect_request(1)


@pytest.mark.filterwarnings("ignore:.*stops at event")
def test_a_damaged_conversation_shows_its_good_part_and_says_where_it_stops(visit, path):
    with turnlog.open(path) as log:
        log.conversation("broken").extend(exchanges(3))
    rewrite(path, 4, b'"role"', b'"ro')
    tab = visit("#/c/broken")
    expect(tab.page.get_by_text("This conversation is damaged at event 4.")).to_be_visible()
    expect(tab.messages).to_have_count(2)
