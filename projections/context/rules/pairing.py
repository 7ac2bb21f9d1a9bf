"""Which call a tool's result answers.

A result that names its call goes to the newest call with that id, whatever came between them. Only
one that names none is paired by position, with the message just before it.
"""

from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.parts import ToolResult, result_of
from turnlog.projections.context.entry import Entry


def claims(entry: Entry, result: MessageAdded, is_adjacent: bool) -> bool:
    """Whether the result is for this entry, and so for no earlier one."""
    members = (entry.message.member, result.member)
    if None not in members and members[0] != members[1]:
        return False
    if call_id := _part(result).call_id:
        return any(_is_named(entry, n, call_id) for n in range(len(entry.calls)))
    return is_adjacent


def answered(entry: Entry, result: MessageAdded, is_adjacent: bool) -> Entry | None:
    """An entry that claims the result, with it. None if that call has its result already."""
    part = _part(result)
    open_calls = [n for n, found in enumerate(entry.results) if found is None]
    if part.call_id:
        fitting = [n for n in open_calls if _is_named(entry, n, part.call_id)]
    else:
        fitting = [n for n in open_calls if entry.calls[n].name == part.name] or open_calls
    return entry.with_result(fitting[0], result, is_adjacent) if fitting else None


def _is_named(entry: Entry, call: int, id: str) -> bool:
    """By its own id, or by the one that a request has given it."""
    return id in (entry.calls[call].id, entry.stand_in_id(call))


def _part(result: MessageAdded) -> ToolResult:
    part = result_of(result.content)
    assert part
    return part
