"""The page, in the words of someone who uses it."""

from playwright.sync_api import expect

PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


class Tab:
    """Chromium reports a CSP violation and a failed request as console errors too."""

    def __init__(self, page, url):
        self.page, self.url = page, url
        self._problems, self._tolerated = [], []
        page.on("console", lambda line: line.type == "error" and self._problems.append(line.text))
        page.on("pageerror", lambda error: self._problems.append(str(error)))
        page.on("request", self._must_stay_home)
        self.composer = page.get_by_role("textbox", name="Message", exact=True)
        self.messages = page.locator("article")
        self.questions = page.locator("article.user > .plain")
        self.replies = page.locator("article.assistant")
        self.reply_texts = page.locator("article.assistant > .markdown")
        self.sessions = page.get_by_role("navigation", name="Conversations").locator("a b")
        self.title = page.get_by_role("heading", level=1)
        self.dialog = page.get_by_role("dialog")

    def _must_stay_home(self, request):
        if not request.url.startswith((self.url, "data:")):
            self._problems.append(f"a request for {request.url}")

    def tolerate(self, text):
        self._tolerated.append(text)

    def unexpected_problems(self):
        return [p for p in self._problems if not any(text in p for text in self._tolerated)]

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def link(self, name, within=None):
        return (within or self.page).get_by_role("link", name=name)

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def send(self, text):
        self.composer.fill(text)
        self.composer.press("Enter")

    def ask(self, text):
        self.send(text)
        expect(self.questions.last).to_have_text(text)
        self.wait_for_the_ending()

    def wait_for_the_ending(self):
        expect(self.button("Send")).to_be_visible()

    def rows(self, fate):
        """The inspector's messages of one colour."""
        return self.page.locator(f".row[data-fate={fate}]")

    def part(self, kind):
        return self.page.locator(f".part[data-part={kind}]")

    def expect_request(self, n):
        expect(self.page.get_by_role("heading", name=f"Request {n:,} of")).to_be_visible()


def exchanges(count):
    return [
        {"role": role, "content": f"{role} line {n}"}
        for n in range(count)
        for role in ("user", "assistant")
    ]
