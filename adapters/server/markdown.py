"""Markdown as a tree that a page can build with `createElement`, so that text is never markup.

A node is a string, or `{"tag": ..., "children": [...]}`. An `a` also has `href`, an `ol` may have
`start`, a `pre` `language`, and a `th` or `td` `align`. There are no other attributes.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

Node = str | dict[str, Any]

MOST_CHARS = 100_000
_MOST_DEPTH = 32
_SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_LANGUAGE = re.compile(r"[\w+#.-]{1,32}")
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])


def markdown_tree(text: str) -> list[Node]:
    """A text over `MOST_CHARS` would take too long to parse, and is given as it is."""
    if len(text) > MOST_CHARS:
        return [{"tag": "pre", "children": [text]}]
    open_nodes: list[list[Node]] = [[]]
    for token in _flattened(_PARSER.parse(text)):
        siblings = open_nodes[-1]
        if token.nesting < 0:
            open_nodes.pop()
        elif token.nesting == 0:
            siblings.extend(_leaf(token))
        elif len(open_nodes) <= _MOST_DEPTH and (node := _element(token)):
            siblings.append(node)
            open_nodes.append(node["children"])
        else:  # its content stays, in its parent
            open_nodes.append(siblings)
    return open_nodes[0]


def _flattened(tokens: Iterable[Token]) -> Iterator[Token]:
    for token in tokens:
        yield from (token.children or ()) if token.type == "inline" else (token,)


def _element(token: Token) -> dict[str, Any] | None:
    if token.hidden:  # a paragraph in a tight list
        return None
    if token.tag == "a":
        return _link(token.attrs["href"], [])
    node: dict[str, Any] = {"tag": token.tag, "children": []}
    if "start" in token.attrs:
        node["start"] = token.attrs["start"]
    if "style" in token.attrs:
        node["align"] = str(token.attrs["style"]).removeprefix("text-align:")
    return node


def _leaf(token: Token) -> list[Node]:
    match token.type:
        case "softbreak" | "hardbreak" | "hr":
            return [{"tag": "hr" if token.type == "hr" else "br", "children": []}]
        case "code_inline":
            return [{"tag": "code", "children": [token.content]}]
        case "fence" | "code_block":
            language = _LANGUAGE.match(token.info.strip())
            named = {"language": language[0]} if language else {}
            return [{"tag": "pre", "children": [token.content], **named}]
        case "image":  # loading one would tell its host what the model put in its address
            label = token.content or str(token.attrs["src"])
            return [_link(token.attrs["src"], [label]) or label]
    return [token.content] if token.content else []


def _link(href: object, children: list[Node]) -> dict[str, Any] | None:
    safe = _SAFE_LINK.match(str(href))
    return {"tag": "a", "href": href, "children": children} if safe else None
