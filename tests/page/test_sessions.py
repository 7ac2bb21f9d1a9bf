from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.page.browsing import PHONE, exchanges
from tests.server.serving import TOKEN
from turnlog.adapters.server import create_app, user_token


def test_conversations_are_started_switched_and_restored(visit, chat):
    chat.add("user", "The older one")
    tab = visit()
    expect(tab.title).to_have_text("The older one")

    tab.button("New conversation").click()
    expect(tab.title).to_have_text("New conversation")
    tab.ask("The newer one")
    expect(tab.sessions).to_have_text(["The newer one", "The older one"])
    tab.link("The older one").click()
    expect(tab.questions).to_have_text(["The older one"])
    tab.page.goto(tab.url)

    expect(tab.title).to_have_text("The older one")
    chat.delete()
    tab.tolerate("status of 404")
    tab.page.goto(tab.url)
    expect(tab.title).to_have_text("The newer one")


def test_a_conversation_is_renamed_and_deleted_only_once_confirmed(visit, log, chat):
    log.conversation("other").add("user", "Another")
    chat.add("user", "Hello")
    tab = visit("#/c/chat")

    tab.button("Rename").click()
    tab.dialog.get_by_label("Title").fill("Plans")
    tab.press("Enter")
    expect(tab.sessions).to_have_text(["Plans", "Another"])
    tab.button("Delete").click()
    tab.press("Enter")  # the focus starts on Cancel
    expect(tab.dialog).to_have_count(0)
    assert chat.title == "Plans"
    tab.button("Delete").click()
    tab.button("Delete", tab.dialog).click()

    expect(tab.title).to_have_text("Another")
    expect(tab.sessions).to_have_text(["Another"])
    assert [session.id for session in log.sessions()] == ["other"]


def test_the_list_is_paged_and_search_opens_the_message(visit, log):
    for n in range(52):
        log.conversation(f"a/b #{n}").extend([*exchanges(1), {"role": "user", "content": f"w{n}x"}])
    tab = visit()
    expect(tab.sessions).to_have_count(50)
    tab.button("Show more").click()
    expect(tab.sessions).to_have_count(52)

    tab.press("Control+k")
    tab.page.keyboard.type("w7x")
    expect(tab.page.locator("mark")).to_have_text(["w7x"])
    tab.press("Enter")

    expect(tab.messages.filter(has_text="w7x")).to_be_focused()


def test_a_wrong_token_is_refused_and_an_unknown_conversation_is_named(visit):
    tab = visit("#/c/nowhere", token="wrong")
    tab.tolerate("status of 401")
    tab.tolerate("status of 404")

    tab.page.get_by_label("Token").fill("wrong too")
    tab.press("Enter")
    expect(tab.page.get_by_text("That token is wrong")).to_be_visible()
    tab.page.get_by_label("Token").fill(TOKEN)
    tab.press("Enter")

    expect(tab.page.get_by_text("there is no conversation 'nowhere'")).to_be_visible()
    tab.button("Sign out").click()
    expect(tab.page.get_by_label("Token")).to_be_visible()


def test_a_user_chats_and_has_no_inspector(visit, demo, log):
    log.conversation("other", user="other").add("user", "Not theirs")
    tab = visit("#/c/demo/request/last", token=user_token(demo.user, token=TOKEN))

    tab.ask("One more thing")

    expect(tab.sessions).to_have_text([demo.title])
    expect(tab.link("Inspector")).to_have_count(0)
    expect(tab.link("What the model saw")).to_have_count(0)


def test_the_page_works_under_a_prefix(visit, log):
    host = Starlette(routes=[Mount("/tools/log", create_app(log, token=TOKEN))])
    tab = visit(app=host, prefix="/tools/log")

    tab.ask("Hello")
    tab.link("What the model saw").click()

    tab.expect_request(1)


def test_language_and_theme_follow_the_browser_until_they_are_chosen(visit):
    tab = visit(locale="zh-CN", color_scheme="dark")
    body = tab.page.locator("body")
    expect(tab.title).to_have_text("新对话")
    expect(body).to_have_css("background-color", "rgb(14, 16, 21)")

    tab.button("切换浅色或深色").click()
    tab.button("English").click()

    expect(tab.title).to_have_text("New conversation")
    expect(tab.page.locator("html")).to_have_attribute("lang", "en")
    expect(body).to_have_css("background-color", "rgb(246, 247, 249)")


def test_the_keyboard_alone_reaches_messages_the_inspector_and_the_shortcuts(visit, chat):
    chat.ask("First")
    tab = visit("#/c/chat")
    expect(tab.replies).to_have_count(1)

    tab.press("ArrowUp")
    expect(tab.page.get_by_role("textbox", name="Edit")).to_be_focused()
    tab.press("Escape", "ArrowDown", "Tab", "Enter")
    tab.expect_request(1)
    tab.press("Control+i")
    expect(tab.composer).to_be_focused()
    tab.press("Control+/")
    expect(tab.dialog).to_contain_text("Keyboard shortcuts")
    tab.press("Escape", "Control+Shift+O")

    expect(tab.title).to_have_text("New conversation")


def test_on_a_phone_the_list_is_a_drawer_and_nothing_overflows(visit, demo, chat):
    chat.add("user", "w" * 300)
    chat.add("assistant", f"```\n{'wide ' * 100}\n```")
    tab = visit("#/c/chat", **PHONE)
    overflowing = """[...document.querySelectorAll("html, .top, .thread, .inspector, .scroller")]
        .filter((element) => element.scrollWidth > element.clientWidth).length"""
    expect(tab.replies).to_be_visible()
    assert tab.page.evaluate(overflowing) == 0

    tab.button("Conversations").tap()
    tab.link(demo.title).tap()
    expect(tab.title).to_have_text(demo.title)
    expect(tab.page.locator(".sidebar")).to_be_hidden()
    tab.link("Inspector").tap()

    tab.expect_request(demo.audit().n)
    assert tab.page.evaluate(overflowing) == 0
