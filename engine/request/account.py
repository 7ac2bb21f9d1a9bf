"""A request's account of the earlier messages, stored without repeating the last request's.

Most accounts are a few ranges. One that gains a range every turn, as a gateway client's can, would
make storage quadratic, so it keeps the start of the one before. The first range always stays.
"""

from collections.abc import Sequence

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.model.events import RequestRecorded
from turnlog.engine.model.fates import Fate

Account = Sequence[tuple[int, int, Fate]]
_WORTH_KEEPING = 16


def whole_account(conversation: ConversationAt, request: RequestRecorded) -> Account:
    chain = [request]
    earlier = (
        r for r in conversation.newest(RequestRecorded, 0, request.seq - 1) if r.purpose == "reply"
    )
    while chain[-1].account_kept:
        chain.append(next(earlier))
    ranges: list[tuple[int, int, Fate]] = []
    for link in reversed(chain):
        ranges[link.account_kept :] = link.account[1:]
    return [*request.account[:1], *ranges]


def last_account(conversation: ConversationAt) -> Account:
    """Of the newest request for a reply."""
    if conversation.last_account and conversation.last_account[0] == conversation.state.request:
        cached: Account = conversation.last_account[1]
        return cached
    seq = conversation.state.request
    return whole_account(conversation, conversation.event(seq, RequestRecorded)) if seq else ()


def shortened(conversation: ConversationAt, account: Account) -> tuple[int, Account]:
    """For the next request for a reply: how many ranges it keeps, and the rest."""
    if len(account) <= _WORTH_KEEPING or not conversation.state.request:
        return 0, account
    last = last_account(conversation)
    kept = 0
    while kept + 1 < min(len(last), len(account)) and last[kept + 1] == account[kept + 1]:
        kept += 1
    return (kept, [account[0], *account[kept + 1 :]]) if kept >= _WORTH_KEEPING else (0, account)
