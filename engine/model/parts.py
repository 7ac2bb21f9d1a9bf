"""What a message is made of. These shapes, defaults included, are part of the stored format."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Role = Literal["user", "assistant", "tool", "system"]
Status = Literal[
    "streaming", "completed", "interrupted", "timeout", "failed", "rejected", "refused"
]


class Frozen(BaseModel):
    # Deferred: a process pays only for the shapes that it meets, which keeps the import quick.
    model_config = ConfigDict(frozen=True, defer_build=True, cache_strings="keys")


class TextPart(Frozen):
    type: Literal["text"] = "text"
    text: str


class ImagePart(Frozen):
    """An image at a URL, or inside a `data:` URL."""

    type: Literal["image"] = "image"
    url: str
    detail: str | None = None


class FilePart(Frozen):
    """A document or recording: inside a `data:` URL, at a URL, or under a provider's file id.

    `text` is what a text file says. Any model can read that, so it is sent in place of the file.
    """

    type: Literal["file"] = "file"
    url: str | None = None
    file_id: str | None = None
    name: str | None = None
    text: str | None = None


class ToolCall(Frozen):
    """`arguments` is the model's own text, valid JSON or not. `extra` is a provider's, as JSON."""

    type: Literal["tool_call"] = "tool_call"
    id: str = ""
    name: str
    arguments: str = "{}"
    extra: str | None = None


class ToolResult(Frozen):
    type: Literal["tool_result"] = "tool_result"
    call_id: str = ""
    name: str | None = None
    text: str
    outcome: Literal["ok", "error", "interrupted", "unknown"] = "ok"


class Reasoning(Frozen):
    """A model's thinking. It is sent again only to `provider`, which needs it back."""

    type: Literal["reasoning"] = "reasoning"
    text: str
    provider: str | None = None
    signature: str | None = None


class Opaque(Frozen):
    """JSON that only `provider` understands. It survives untouched."""

    type: Literal["opaque"] = "opaque"
    provider: str
    name: str
    data: str


Part = Annotated[
    TextPart | ImagePart | FilePart | ToolCall | ToolResult | Reasoning | Opaque,
    Field(discriminator="type"),
]
Content = Annotated[str | tuple[Part, ...], Field(union_mode="left_to_right")]


class Usage(Frozen):
    """Tokens as the provider counted them or, if it sent no count, as we `estimated` them.

    `input` includes `cached`, which is None if the provider did not say.
    """

    input: int = 0
    output: int = 0
    cached: int | None = None
    estimated: bool = False


class Removal(Frozen):
    """What a provider took out of a request before its model read it, under the provider's own
    name for that `kind` of edit. `count` and `tokens` are None where it gave no figure."""

    kind: str
    count: int | None = None
    tokens: int | None = None


class Citation(Frozen):
    id: str
    title: str = ""
    snippet: str = ""


class Passage(Frozen):
    """A piece of knowledge that a retriever offers for a question."""

    id: str
    text: str
    title: str = ""


def text_of(content: Content) -> str:
    """What a reader would call the message's text: no reasoning, calls or media."""
    if isinstance(content, str):
        return content
    return "\n".join([part.text for part in content if isinstance(part, TextPart | ToolResult)])


def parts_of(content: Content) -> tuple[Part, ...]:
    """Plain text has none."""
    return () if isinstance(content, str) else content


def result_of(content: Content) -> ToolResult | None:
    return next((part for part in parts_of(content) if isinstance(part, ToolResult)), None)
