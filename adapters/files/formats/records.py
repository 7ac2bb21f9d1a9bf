"""A file as records: the values of JSON Lines, or the items of a JSON array, zipped or not."""

import io
import json
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter
from tempfile import TemporaryFile
from typing import IO, Any, cast

from turnlog.adapters.files.formats.scanner import Scanner
from turnlog.adapters.files.formats.transcript import Findings
from turnlog.engine.model.errors import InvalidInput, LimitExceeded

MAX_FILE_BYTES = 16 * 2**30
MAX_ZIP_RATIO = 200
_UNZIPPED_AT_ANY_RATIO = 64 * 2**20

_CONVERSATIONS = re.compile(r"(.*/)?conversations[^/]*\.jsonl?", re.IGNORECASE)
_EXPORT = re.compile(r"(.*/)?conversations[^/]*\.zip", re.IGNORECASE)
_ANY_JSON = re.compile(r"(.*/)?[^./][^/]*\.jsonl?", re.IGNORECASE)
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError)


@dataclass(frozen=True, slots=True)
class Record:
    """`group` is the same for the items of one array, and for a run of lines outside any."""

    place: str
    group: tuple[str, int]
    value: Any


class Records:
    """Members named in `lists` may be of any length. `progress` is told of bytes."""

    def __init__(
        self, findings: Findings, lists: Collection[str], progress: Callable[[int, int], object]
    ) -> None:
        self._findings, self._lists, self._progress = findings, lists, progress
        self._done = self._total = self._zipped = 0

    def of_file(self, file: io.BufferedReader) -> Iterator[Record]:
        """Raises `InvalidInput` if the file as a whole is refused."""
        self._total = size = os.fstat(file.fileno()).st_size
        if not file.peek(2).startswith(b"PK"):
            _check_size(size, "it is")
            yield from self._of_bytes(file, "")
            return
        archive = _open_zip(file)
        self._zipped, self._total = size, 0
        exports = [member for member in archive.infolist() if _EXPORT.fullmatch(member.filename)]
        if not exports:
            yield from self._of_zip(archive, "")
        # OpenAI's privacy portal puts ChatGPT's export, in parts, inside another zip.
        for member in self._counted(sorted(exports, key=attrgetter("filename"))):
            with (
                self._findings.reading(member.filename),
                self._reading(member, ""),
                archive.open(member) as content,
                TemporaryFile() as inner,
            ):
                shutil.copyfileobj(content, inner)
                yield from self._of_zip(_open_zip(inner), f"{member.filename}, ")

    def _of_zip(self, archive: zipfile.ZipFile, within: str) -> Iterator[Record]:
        for member in self._counted(_members(archive)):
            with self._reading(member, within), archive.open(member) as content:
                yield from self._of_bytes(content, f"{within}{member.filename}, ")

    @contextmanager
    def _reading(self, member: zipfile.ZipInfo, within: str) -> Iterator[None]:
        try:
            yield
        except _ZIP_DAMAGE as error:
            self._findings.add(within + member.filename, InvalidInput(f"it is damaged: {error}"))
        self._done += member.file_size

    def _counted(self, members: list[zipfile.ZipInfo]) -> list[zipfile.ZipInfo]:
        """Raises `InvalidInput` unless they are safe to unzip, beside all those so far."""
        # zipfile stops at the size that a member declares, so the declared sizes can be trusted.
        self._total += sum(member.file_size for member in members)
        _check_size(self._total, "it unzips to")
        if self._total > max(_UNZIPPED_AT_ANY_RATIO, MAX_ZIP_RATIO * self._zipped):
            raise LimitExceeded(
                f"it unzips to {self._total:,} bytes, "
                f"over the limit of {MAX_ZIP_RATIO} times its size"
            )
        for member in members:
            if member.header_offset < 0:
                raise InvalidInput("the zip is damaged: its directory points outside it")
            # zipfile puts no bound on what one read of bzip2 or LZMA expands to.
            if member.flag_bits & 1 or member.compress_type not in (0, zipfile.ZIP_DEFLATED):
                raise InvalidInput(
                    f"{member.filename} is encrypted or not deflated; unzip it first"
                )
        return members

    def _of_bytes(self, content: IO[bytes], member: str) -> Iterator[Record]:
        encoding = json.detect_encoding(cast(io.BufferedReader, content).peek(4))
        text = io.TextIOWrapper(content, encoding, "surrogateescape")

        def read(characters: int) -> str:
            more = text.read(characters)
            if content.seekable():
                self._progress(self._done + content.tell(), self._total)
            return more

        try:
            yield from self._of_text(Scanner(read), member)
        except UnicodeError:
            self._findings.add(f"{member}the text", InvalidInput(f"it is not valid {encoding}"))

    def _of_text(self, scanner: Scanner, member: str) -> Iterator[Record]:
        arrays = 0
        while scanner.peek():
            if scanner.take("["):
                arrays += 1
                yield from self._of_array(scanner, member, arrays)
            elif not scanner.take(","):
                place = f"{member}line {scanner.line:,}"
                try:
                    yield Record(place, (member, -arrays), scanner.record(self._lists))
                except InvalidInput as error:
                    self._findings.add(place, error)
                    scanner.skip_to(re.compile(r"\n(?=[^\s\]}])"))

    def _of_array(self, scanner: Scanner, member: str, array: int) -> Iterator[Record]:
        item = 0
        while not scanner.take("]"):
            if scanner.take(","):
                continue
            item += 1
            place, indentation = (
                f"{member}line {scanner.line:,}, item {item:,}",
                scanner.indentation(),
            )
            try:
                yield Record(place, (member, array), scanner.record(self._lists))
            except InvalidInput as error:
                # Only the layout can tell where the next item, or the next line's array, begins.
                shares_line = indentation is None
                start = r"\n(?=\[)" if shares_line else rf"\n{indentation}(?=[{{\[])"
                found = scanner.skip_to(re.compile(start))
                if shares_line:
                    error = type(error)(f"{error}; the rest of its array was not read")
                self._findings.add(place, error)
                if shares_line or not found:
                    return


def _open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file)
    except (*_ZIP_DAMAGE, ValueError) as error:
        raise InvalidInput(f"the zip is damaged or incomplete: {error}") from None


def _members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """An account's export also has users, projects and pictures. Other zips have only logs."""
    everything = sorted(archive.infolist(), key=lambda member: member.filename)
    members = [member for member in everything if _CONVERSATIONS.fullmatch(member.filename)]
    members = members or [member for member in everything if _ANY_JSON.fullmatch(member.filename)]
    if not members:
        raise InvalidInput("the zip holds no .json or .jsonl file")
    return members


def _check_size(size: int, what: str) -> None:
    if size > MAX_FILE_BYTES:
        raise LimitExceeded(f"{what} {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
