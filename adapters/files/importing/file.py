"""Importing one file, of whichever format."""

import os
from collections.abc import Iterator
from itertools import chain

from turnlog.adapters.files.formats import events
from turnlog.adapters.files.formats.recognize import LONG_LISTS, transcripts
from turnlog.adapters.files.formats.records import Record, Records
from turnlog.adapters.files.formats.transcript import Findings
from turnlog.adapters.files.importing.events import import_events
from turnlog.adapters.files.importing.result import Imported
from turnlog.adapters.files.importing.transcripts import Importer
from turnlog.engine.log.journal import Journal
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.limits import clean_name
from turnlog.engine.model.progress import Progress, unwatched


def import_file(
    journal: Journal, file: str, user: str | None, progress: Progress | None
) -> Imported:
    """Raises `InvalidInput` if nothing in the file is of a format that we read."""
    user = None if user is None else clean_name(user, "the user")
    findings, result, progress = Findings(), Imported(file), progress or unwatched
    try:
        content = open(os.path.expanduser(file), "rb")  # noqa: SIM115
    except OSError as error:
        raise InvalidInput(f"cannot read {file}: {error.strerror}") from None
    try:
        with content:
            records = Records(findings, LONG_LISTS, progress).of_file(content)
            _import_records(journal, records, user, result, findings, progress)
        if not findings.formats:
            raise findings.refusal()
    except InvalidInput as error:
        raise type(error)(f"{file}: {error}") from None
    result.formats, result.passed_over = sorted(findings.formats), dict(findings.passed_over)
    result.bad_records, result.problems = findings.bad_records, findings.problems
    return result


def _import_records(
    journal: Journal,
    records: Iterator[Record],
    user: str | None,
    result: Imported,
    findings: Findings,
    progress: Progress,
) -> None:
    if first := next(records, None):
        records = chain([first], records)
        if events.recognizes(first.value):
            findings.formats.add(events.NAME)
            import_events(journal, events.read(records, findings), user, result, findings, progress)
        else:
            importer = Importer(journal, user, result, findings, progress)
            importer.run(transcripts(records, findings))
