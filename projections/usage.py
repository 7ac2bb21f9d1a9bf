"""Usage: tokens, cached share, latency, interrupts and failures, by day, model and user."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from turnlog.engine.model import events as e
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.limits import check_kind, clean_text
from turnlog.engine.model.parts import Usage
from turnlog.projections.views import Change, Table, View, Views

GROUPS = ("day", "model", "user")
_SUMS = (
    "calls",
    "input",
    "cached",
    "output",
    "interrupts",
    "failures",
    "timed",
    "latency_ms",
    "cache_reported",
    "estimated",
)


class UsageView(View):
    name = "usage"
    version = 4
    built_in = True
    starts_over_after_purge = False
    tables: ClassVar = {
        "usage": Table({"day": str, "model": str, **dict.fromkeys(_SUMS, int)}, ["day", "model"]),
        "usage_owners": Table({"owner": str}),
    }
    events = (
        *(e.ConversationStarted, e.ConversationReidentified),
        *(e.MessageAdded, e.HistorySummarized, e.ResponseRecorded),
    )

    def forget(self, change: Change) -> None:
        """What was spent stays counted. A purge can take only whose it was."""
        if change.row.type == e.EventsPurged.type:
            conversation = change.head
            change.put(
                "usage_owners",
                owner=None if conversation.state.purged else conversation.started.user,
            )

    def apply(self, change: Change) -> None:
        event = change.event
        if isinstance(event, e.ConversationStarted | e.ConversationReidentified):
            change.put("usage_owners", owner=event.user)
            return
        assert isinstance(event, e.MessageAdded | e.HistorySummarized | e.ResponseRecorded)
        reply = event if isinstance(event, e.MessageAdded) else None
        if not (event.usage or (reply and (reply.request or reply.status == "failed"))):
            return
        usage, status = event.usage or Usage(), reply.status if reply else "completed"
        latency = reply.latency_ms if reply else None
        change.add(
            "usage",
            {"day": event.time.date().isoformat(), "model": event.model or ""},
            calls=1,
            input=usage.input,
            cached=usage.cached or 0,
            cache_reported=0 if usage.cached is None else usage.input,
            output=usage.output,
            estimated=int(usage.estimated),
            interrupts=int(status == "interrupted"),
            failures=int(status in ("failed", "timeout")),
            timed=int(latency is not None),
            latency_ms=latency or 0,
        )


@dataclass(frozen=True, slots=True)
class UsageRow:
    """Whichever of `day` (UTC), `model` and `user` it is not grouped by is None.

    `cached_share` is of the input for which the provider gave a figure, or None if it gave none.
    For `estimated` of the calls it gave no count at all, and the tokens are our estimate.
    """

    calls: int
    input: int
    cached: int
    output: int
    interrupts: int
    failures: int
    cached_share: float | None
    mean_latency_ms: int | None
    estimated: int = 0
    day: str | None = None
    model: str | None = None
    user: str | None = None


def usage(views: Views, by: Sequence[str], user: str | None) -> list[UsageRow]:
    by = [by] if isinstance(by, str) else by
    check_kind(by, Sequence, "by", "a list of names")
    for group in by:
        if group not in GROUPS:
            raise InvalidInput(f"usage is grouped by day, model or user, not {group!r}")
    groups = ["owner" if group == "user" else group for group in by]
    sql = f"SELECT {', '.join([f'CAST(SUM({name}) AS BIGINT)' for name in _SUMS] + groups)} "
    sql += "FROM usage LEFT JOIN usage_owners USING (stream)"
    sql += "" if user is None else " WHERE owner = ?"
    sql += f" GROUP BY {', '.join(groups)} ORDER BY {', '.join(groups)}" if groups else ""
    parameters = [] if user is None else [clean_text(user, "the user")]
    rows = views.read(UsageView(), lambda db: db.execute(sql, parameters))
    return [
        _row(dict(zip(_SUMS, row, strict=False)), dict(zip(by, row[len(_SUMS) :], strict=True)))
        for row in rows
        if row[0]
    ]


def _row(sums: dict[str, int], keys: dict[str, str]) -> UsageRow:
    timed, latency, reported = (sums.pop(n) for n in ("timed", "latency_ms", "cache_reported"))
    shown: dict[str, Any] = {**sums, **keys}
    return UsageRow(
        cached_share=round(sums["cached"] / reported, 3) if reported else None,
        mean_latency_ms=round(latency / timed) if timed else None,
        **shown,
    )
