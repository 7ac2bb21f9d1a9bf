"""Attachments: their size, their form in each format, and what happens when one is refused."""

import io
import json
import struct
from base64 import b64encode

import pytest
from pypdf import PdfWriter

import turnlog
from tests import sdk_types
from tests.provider import refuses, says
from tests.talk import kinds, small_talk
from tests.turn.test_recovery import fates, refusing
from tests.turn.test_wire_formats import FORMATS, every_format, is_audited
from turnlog import FilePart, ImagePart


def data_url(kind, data):
    return f"data:{kind};base64,{b64encode(data).decode()}"


def png(width, height):
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height)
    return data_url("image/png", header + bytes(64))


def pdf(pages):
    writer, file = PdfWriter(), io.BytesIO()
    for _ in range(pages):
        writer.add_blank_page(595, 842)
    writer.write(file)
    return data_url("application/pdf", file.getvalue())


@pytest.mark.parametrize(
    ("part", "tokens"),
    [
        (ImagePart(url=png(960, 540)), 700),
        (ImagePart(url=png(4_032, 3_024)), 4_784),
        (ImagePart(url=png(4_032, 3_024), detail="low"), 85),
        (ImagePart(url="https://example.com/a.png"), 1_600),
        (ImagePart(url="data:image/png;base64,not base64"), 1_600),
        (FilePart(url=pdf(3)), 6_900),
        (FilePart(url=data_url("application/pdf", b"%PDF-1.7 damaged %%EOF")), 2_300),
        (FilePart(url=data_url("text/plain", b"One two")), turnlog.estimate("One two")),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_an_attachment_counts_by_its_pixels_or_pages(chat, part, tokens):
    assert chat.add("user", [part]).tokens == tokens


KINDS = {  # what each is sent as, in the order of FORMATS
    "image": (ImagePart(url=png(9, 9)), "image_url input_image image"),
    "image as a file": (FilePart(url=png(9, 9)), "image_url input_image image"),
    "linked image": (ImagePart(url="https://example.com/a"), "image_url input_image image"),
    "bitmap": (ImagePart(url=data_url("image/bmp", b"BM")), "image_url input_image text"),
    "pdf": (FilePart(url=pdf(1)), "file input_file document"),
    "bare pdf": (FilePart(url=pdf(1).partition(",")[2], name="a.pdf"), "file input_file document"),
    "linked pdf": (FilePart(url="https://example.com/a.pdf"), "text input_file document"),
    "uploaded": (FilePart(file_id="file-1", name="a.pdf"), "file input_file document"),
    "recording": (FilePart(url=data_url("audio/mpeg", b"ID3")), "input_audio input_text text"),
}


@every_format
@pytest.mark.parametrize(("part", "types"), KINDS.values(), ids=KINDS)
def test_each_kind_goes_in_a_form_that_the_format_takes(chat, provider, format, part, types):
    chat.ask(["Look", part], model=provider.model(f"{format}:m"))
    (body,) = provider.requests
    sdk_types.check(format, body)
    sent = (body.get("messages") or body["input"])[0]["content"][1]
    assert sent["type"] == types.split()[FORMATS.index(format)]
    assert is_audited(chat, provider)


@every_format
def test_a_text_file_goes_as_its_text_and_a_purge_takes_it(opened, provider, format):
    log = opened(model=provider.model(f"{format}:m"))
    chat = log.conversation("c")
    file = FilePart(url=data_url("text/csv", "\ufeff名字,4111\n".encode()), name="cards.csv")
    chat.ask([file])
    assert "cards.csv\n名字,4111" in provider.last_text and is_audited(chat, provider)
    log.purge("c", message=chat.history()[0].seq)
    assert b"4111" not in chat.audit(1).body


@pytest.mark.parametrize(
    ("status", "wording"),
    [(400, "unknown variant"), (404, "No endpoints support image input"), (413, "Too large")],
)
def test_a_model_that_takes_no_image_gets_a_placeholder_and_another_gets_it(
    chat, provider, status, wording
):
    provider.rule = lambda body: body["model"] == "test" and refusing("PNG", wording, status)(body)
    assert chat.ask(["Look", ImagePart(url="data:image/png;base64,PNG")]).status == "completed"
    provider.received.clear()
    chat.ask("And now?")
    assert len(provider.received) == 1 and "attachment is left out" in provider.last_text
    assert fates(chat)["Look"] == "without_attachments" and "limit.learned" not in kinds(chat)
    chat.ask("And you?", model=provider.model("openai:vision"))
    assert b"PNG" in provider.received[-1]


def test_a_link_that_has_expired_costs_only_its_own_image(chat, provider):
    for name in ("gone", "fine"):
        chat.ask([name, ImagePart(url=f"https://example.com/{name}.png")])
    provider.rule = refusing("gone.png", "Error while downloading")
    assert chat.ask("And now?").status == "completed"
    assert (fates(chat)["gone"], fates(chat)["fine"]) == ("without_attachments", "verbatim")


def test_a_history_of_images_goes_on_with_a_model_that_takes_none(chat, provider):
    for n in range(12):
        chat.ask([f"Picture {n}", ImagePart(url=png(9, 9))])
    provider.rule = lambda body: "image_url" in json.dumps(body) and refuses(400, "No")
    assert chat.ask("And now?").status == "completed"
    assert all(f"Picture {n}" in provider.last_text for n in range(12))


def test_the_count_of_a_request_with_a_file_does_not_scale_the_text(chat, provider):
    chat.extend(small_talk(10))
    provider.will(says("Read.", usage=(9_000, 1)))
    chat.ask(["Read", FilePart(file_id="file-1")])
    chat.clear()
    assert chat.context("Hello").tokens < 20


def test_regenerate_tries_a_refused_attachment_again(chat, provider):
    provider.will(*[refuses(400, "Timeout while downloading")] * 2)
    chat.ask(["Look", ImagePart(url="https://example.com/slow.png")])
    chat.regenerate()
    assert ["slow.png" in json.dumps(body) for body in provider.requests[-2:]] == [False, True]
