"""The JSON shapes that the command line and the HTTP API share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from turnlog.engine.model.events import Event, MessageAdded, RequestRecorded
    from turnlog.engine.request.context import Context
    from turnlog.projections.audit import Accounted, Audit, Diff
    from turnlog.projections.sections import Section

_ALWAYS = {"seq", "role", "status", "at", "content", "key", "observed"}


def message_shape(message: MessageAdded) -> dict[str, Any]:
    """Fields beyond the first five appear only where they are set."""
    shape: dict[str, Any] = {"seq": message.seq, "role": message.role, "text": message.text}
    shape |= {"status": message.status, "time": message.time}
    if not isinstance(message.content, str):
        shape["parts"] = message.content
    given = {name: value for name, value in vars(message).items() if name not in _ALWAYS}
    return shape | {n: v for n, v in given.items() if v or (n == "data" and v is not None)}


def event_shape(event: Event) -> dict[str, Any]:
    fields = event.model_dump(mode="json", exclude={"at"}, exclude_defaults=True)
    if isinstance(content := getattr(event, "content", None), tuple):
        fields["content"] = content  # a part's type is a default, and must not be left out
    return {"seq": event.seq, "type": event.type, "time": event.time, **fields}


def request_shape(request: RequestRecorded) -> dict[str, Any]:
    names = (
        "n",
        "purpose",
        "sha256",
        "seq",
        "time",
        "model",
        "tokens",
        "budget",
        "prepared",
        "erased",
    )
    return {name: getattr(request, name) for name in names}


def context_shape(context: Context) -> dict[str, Any]:
    return {"messages": context.messages, "tokens": context.tokens, "budget": context.budget}


def accounted_shape(accounted: Accounted) -> dict[str, Any]:
    reason = {"recall_reason": accounted.reason} if accounted.reason else {}
    message = accounted.message
    return {**message_shape(message), "tokens": message.tokens, "fate": accounted.fate, **reason}


def section_shape(section: Section) -> dict[str, Any]:
    return {"role": section.role, "text": section.text, "tokens": section.tokens}


def audit_shape(audit: Audit, account: list[Accounted]) -> dict[str, Any]:
    summary = audit.summary
    return {
        **request_shape(audit.event),
        "verified": audit.verified,
        "embedder": audit.embedder,
        "tokens_read": audit.tokens_read,
        "leans_on_provider": audit.leans_on_provider,
        "removed_by_provider": audit.removed_by_provider,
        "summary": summary and {"seq": summary.seq, "covers": summary.covers, "text": summary.text},
        "ranges": [dict(zip(("first", "last", "fate"), r, strict=True)) for r in audit.ranges],
        "account": [accounted_shape(accounted) for accounted in account],
        "sections": [section_shape(section) for section in audit.sections()],
    }


def diff_shape(diff: Diff) -> dict[str, Any]:
    return {
        "previous": diff.previous,
        "shared": diff.shared,
        "shared_tokens": diff.shared_tokens,
        "prefix_broken": diff.prefix_broken,
        "removed": [section_shape(section) for section in diff.removed],
        "added": [section_shape(section) for section in diff.added],
        "changed_settings": diff.changed_settings,
    }
