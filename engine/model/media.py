"""What kind of thing an attachment is, and about how many tokens a model is charged for it.

Providers differ severalfold, so each figure is near the highest. A request that is smaller than
its estimate costs a little history; one that is larger can be refused.
"""

from __future__ import annotations

from binascii import a2b_base64
from contextlib import suppress
from functools import cache
from io import BytesIO
from math import ceil
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote_to_bytes

from turnlog.engine.model.parts import FilePart, ImagePart

if TYPE_CHECKING:
    from pypdf import PdfReader

Attachment = ImagePart | FilePart

PDF = "application/pdf"
_PDF_IN_BASE64 = "JVBER"
_TEXT_TYPES = ("text/", "application/json", "application/xml", "application/yaml")
_USUAL_NAMES = {"image/jpg": "image/jpeg", "audio/mp3": "audio/mpeg", "audio/x-wav": "audio/wav"}

_PATCH_PIXELS = 28
_LONGEST_EDGE = 2_576
_MOST_IMAGE_TOKENS = 4_784
_LOW_DETAIL_TOKENS = 85
_UNSEEN_IMAGE_TOKENS = 1_600
_PAGE_TOKENS = 2_300
_MOST_PAGES = 100_000
_AUDIO_BYTES_PER_TOKEN = 500


def media_type(part: Attachment) -> str:
    """From its `data:` URL, or else its name. Empty if neither tells."""
    url = part.url or ""
    if url.startswith("data:"):
        named = url[5 : data_start(part) - 1].partition(";")[0].lower()
        return _USUAL_NAMES.get(named, named)
    if url.startswith(_PDF_IN_BASE64):
        return PDF
    import mimetypes

    name = (part.name if isinstance(part, FilePart) else None) or url[:2_000]
    guessed = mimetypes.guess_type(name)[0] or ""
    return _USUAL_NAMES.get(guessed, guessed)


def is_link(part: Attachment) -> bool:
    return (part.url or "").startswith(("http://", "https://"))


def is_image(part: Attachment) -> bool:
    return isinstance(part, ImagePart) or media_type(part).startswith("image/")


def data_start(part: Attachment) -> int:
    """Where the data begins in its `url`. Some clients give base64 with no `data:` before it."""
    url = part.url or ""
    return url.find(",") + 1 if url.startswith("data:") else 0


def with_text(part: FilePart) -> FilePart:
    """A text file in UTF-8 gets its `text`. Any other is returned as it is."""
    if part.text is None and media_type(part).startswith(_TEXT_TYPES) and (data := _data(part)):
        with suppress(UnicodeDecodeError):
            return part.model_copy(update={"text": data.decode("utf-8-sig")})
    return part


def attachment_tokens(part: Attachment) -> int:
    """A document that cannot be read counts as one page."""
    if is_image(part):
        is_low = isinstance(part, ImagePart) and part.detail == "low"
        return _LOW_DETAIL_TOKENS if is_low else _image_tokens(_data(part))
    kind = media_type(part)
    if kind.startswith("audio/") and (data := _data(part)):
        return ceil(len(data) / _AUDIO_BYTES_PER_TOKEN)
    return _PAGE_TOKENS * (_pages(_data(part)) if kind == PDF else 1)


def _data(part: Attachment) -> bytes:
    """Empty if it is elsewhere, or is not valid."""
    if not part.url or is_link(part):
        return b""
    start = data_start(part)
    if start and not part.url.endswith(";base64,", 0, start):
        return unquote_to_bytes(part.url[start:])
    try:
        return a2b_base64(part.url[start:])
    except ValueError:
        return b""


def _image_tokens(data: bytes) -> int:
    import imagesize

    try:
        width, height = imagesize.get(BytesIO(data))
    except Exception:  # a damaged file can raise anything, and is the provider's to judge
        return _UNSEEN_IMAGE_TOKENS
    if min(width, height) <= 0:
        return _UNSEEN_IMAGE_TOKENS
    patch = _PATCH_PIXELS * max(max(width, height) / _LONGEST_EDGE, 1)
    patches: int = ceil(width / patch) * ceil(height / patch)
    return min(max(patches, _LOW_DETAIL_TOKENS), _MOST_IMAGE_TOKENS)


def _pages(data: bytes) -> int:
    try:
        root: Any = _pdf_reader()(BytesIO(data)).root_object
        return min(max(int(root["/Pages"]["/Count"]), 1), _MOST_PAGES)
    except Exception:  # as for an image
        return 1


@cache
def _pdf_reader() -> type[PdfReader]:
    import logging

    from pypdf import PdfReader

    # With no handler, Python would print each flaw of a user's file to the terminal.
    logging.getLogger("pypdf").addHandler(logging.NullHandler())
    return PdfReader
