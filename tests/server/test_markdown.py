import orjson
from hypothesis import given
from hypothesis import strategies as st

from turnlog.adapters.server.markdown import MOST_CHARS, markdown_tree

TAGS = {"p", "br", "hr", "em", "strong", "s", "a", "code", "pre", "blockquote", "ul", "ol", "li"}
TAGS |= {"table", "thead", "tbody", "tr", "th", "td", *(f"h{n}" for n in range(1, 7))}
PIECES = [
    *("*", "**", "~~", "`", "```", "\n", "\n\n", "> ", "- ", "2. ", "# ", "|", "|:-|", " ", "a"),
    *("[a](", "![a](", ")", "<", ">", "<script>", "javascript:a", "//a", "https://a", "data:a"),
]


def elements(nodes):
    for node in nodes:
        if isinstance(node, dict):
            yield node
            yield from elements(node["children"])


def node(tag, *children, **attributes):
    return {"tag": tag, "children": list(children), **attributes}


def test_a_reply_comes_with_its_tree_when_asked(operator, provider):
    provider.will("3. **Run**\n\n```py\nx < 1\n")
    chat = operator.create()
    reply = operator.ok("POST", f"{chat}/turns", {"text": "How?", "stream": False}, markdown=True)
    tree = [
        node("ol", node("li", node("strong", "Run")), start=3),
        node("pre", "x < 1\n", language="py"),
    ]
    assert reply["markdown"] == tree
    assert operator.ok("GET", f"{chat}/messages", markdown=True)[-1]["markdown"] == tree
    assert operator.ok("POST", "/markdown", {"text": reply["text"]}) == {"markdown": tree}


def test_html_stays_text_and_an_image_becomes_a_link():
    assert markdown_tree("<img src=x onerror=a>") == [node("p", "<img src=x onerror=a>")]
    link = node("a", "cat", href="https://a.example/c.png")
    assert markdown_tree("![cat](https://a.example/c.png)") == [node("p", link)]
    assert markdown_tree("[out](/api/logout)") == [node("p", "out")]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text_gives_only_known_tags_and_safe_links(text):
    for element in elements(markdown_tree(text)):
        assert element["tag"] in TAGS
        assert element.keys() <= {"tag", "children", "href", "start", "language", "align"}
        assert element.get("href", "https://").startswith("https://")


def test_a_very_deep_or_long_text_is_still_shown():
    assert b'"deep"' in orjson.dumps(markdown_tree("*" * 2_000 + "deep" + "*" * 2_000))
    assert markdown_tree("*" * (MOST_CHARS + 1)) == [node("pre", "*" * (MOST_CHARS + 1))]
