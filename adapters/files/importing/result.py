"""What an import did."""

from dataclasses import dataclass, field

from turnlog.adapters.files.formats.transcript import BadRecord


@dataclass(slots=True)
class Imported:
    """Each conversation that was read is `new`, `extended`, `unchanged`, or `deleted` here.

    `messages` were added to histories, and `branched` ones only to the record. `passed_over`
    counts what else the file holds. `problems` has the first 1,000 of the `bad_records`.
    """

    file: str
    formats: list[str] = field(default_factory=list)
    new: int = 0
    extended: int = 0
    unchanged: int = 0
    deleted: int = 0
    messages: int = 0
    branched: int = 0
    passed_over: dict[str, int] = field(default_factory=dict)
    bad_records: int = 0
    problems: list[BadRecord] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.bad_records
