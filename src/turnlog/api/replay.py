"""What-if replay: a stored conversation's messages, run under other policies in a scratch store."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from os.path import commonprefix
from typing import Any

from turnlog.api.conversation import Conversation
from turnlog.api.wiring import Wiring
from turnlog.engine import compaction, decisions
from turnlog.engine import events as e
from turnlog.engine.errors import InvalidInput, NoModel, OverBudget
from turnlog.engine.handle import Given, Handle
from turnlog.engine.limits import check_kind
from turnlog.engine.log.head import Draft, Head
from turnlog.engine.log.visible import Withdrawn, visible_message
from turnlog.engine.messages import NewMessage
from turnlog.engine.policy import Policy, check_policy
from turnlog.engine.prepare import Effort, Unready, settle
from turnlog.engine.request.context import Context, Needs
from turnlog.engine.tokens import MESSAGE_TOKENS
from turnlog.engine.turn.steps import Steps
from turnlog.projections.views import Progress

_SUMMARY_INSTRUCTION_TOKENS = 100
_CARRIED = (
    e.PromptChanged,
    e.SkillLoaded,
    e.MessageAdded,
    e.MessagePinned,
    e.MessageUnpinned,
    e.ContextCleared,
)


@dataclass(slots=True)
class Replayed:
    """One policy's run. `sizes` has each request's tokens; `error` is why it stopped, if it did."""

    name: str
    requests: int = 0
    tokens_sent: int = 0
    prefix_share: float = 0.0
    billed_tokens: int = 0
    summary_tokens: int = 0
    compactions: int = 0
    build_ms_p50: float = 0.0
    build_ms_p99: float = 0.0
    evidence_share: float | None = None
    error: str | None = None
    sizes: list[int] = field(default_factory=list)


def replay(
    wiring: Wiring,
    head: Head,
    policies: Mapping[str, Policy],
    questions: Sequence[tuple[str, Sequence[int]]],
    cached_price: float,
    use_model: bool,
    progress: Progress | None,
) -> list[Replayed]:
    check_kind(policies, Mapping, "policies", "a mapping from a name to a Policy")
    check_kind(cached_price, int | float, "the cached price", "a number")
    for policy in policies.values():
        check_policy(policy)
    if not 0 <= cached_price <= 1:
        raise InvalidInput(f"the cached price is a share from 0 to 1, not {cached_price}")
    if use_model and not wiring.steps.model:
        raise NoModel
    evidence = _evidence(head, questions)
    steps = Steps(model=wiring.steps.model if use_model else None)
    summarizer = wiring.summarizer if use_model else None
    results = []
    for n, (name, policy) in enumerate(policies.items()):
        with ExitStack() as closing:
            parts = (wiring.contexts.count, summarizer, wiring.strategy, wiring.ranker)
            scratch = Wiring(wiring.scratch_store(closing), None, steps, *parts)
            closing.callback(scratch.close)
            run = _Run(scratch, policy, Replayed(name), use_model)
            try:
                withdrawn = Withdrawn(head)
                for event in head.events(types=tuple(kind.type for kind in _CARRIED)):
                    if not (isinstance(event, e.MessageAdded) and event.seq in withdrawn):
                        run.take(event)
                    if progress:
                        progress(n * head.state.seq + event.seq, len(policies) * head.state.seq)
                run.answer(evidence)
            except OverBudget as error:
                run.result.error = str(error)
            results.append(run.finish(cached_price))
    return results


def _evidence(
    head: Head, questions: Sequence[tuple[str, Sequence[int]]]
) -> list[tuple[str, list[e.MessageAdded]]]:
    try:
        given = [(text, list(seqs)) for text, seqs in questions]
    except (TypeError, ValueError):
        raise InvalidInput("questions must be pairs of a text and a list of seqs") from None
    return [(text, [visible_message(head, seq) for seq in seqs]) for text, seqs in given]


class _Run:
    """A request is built wherever the assistant spoke after the user or a tool."""

    def __init__(self, wiring: Wiring, policy: Policy, result: Replayed, use_model: bool) -> None:
        self._wiring, self._use_model, self.result = wiring, use_model, result
        self._handle = Handle.open(wiring.journal, "replay", None)
        self._handle.given = Given(policy)
        self._waiting: list[e.Event] = []
        self._seqs: dict[int, int] = {}
        self._last_role = "assistant"
        self._last: list[dict[str, Any]] = []
        self._repeated = 0
        self._seconds: list[float] = []

    def take(self, event: e.Event) -> None:
        if isinstance(event, e.MessageAdded):
            if not event.usable:
                return
            if event.role == "assistant" != self._last_role:
                self._request()
            self._last_role = event.role
        self._waiting.append(event)

    def _flush(self) -> None:
        def copy_all(draft: Draft) -> None:
            for event in self._waiting:
                self._copy(draft, event)

        self._handle.write(copy_all)
        self._waiting.clear()

    def _copy(self, draft: Draft, event: e.Event) -> None:
        if isinstance(event, e.MessageAdded):
            quotes = tuple(self._seqs[seq] for seq in event.quotes if seq in self._seqs)
            fields = {"at": event.at, "speaker": event.speaker, "member": event.member}
            new = NewMessage(event.role, event.content, event.tokens, fields)
            self._seqs[event.seq] = decisions.add_message(draft, new, quotes=quotes).seq
        elif isinstance(event, e.MessagePinned | e.MessageUnpinned):
            if event.message in self._seqs:
                draft.record(type(event)(**draft.stamp(), message=self._seqs[event.message]))
        elif isinstance(event, e.SkillLoaded):
            decisions.load_skill(draft, event.name, event.instructions)
        elif isinstance(event, e.PromptChanged):
            decisions.configure(draft, system=event.text)
        else:
            decisions.clear(draft)

    def _request(self) -> None:
        from turnlog.engine.turn.summarizing import Summarizing

        self._flush()
        wiring, before = self._wiring, self._handle.head()
        try:
            context = self._build(Effort.BEFORE_SUMMARIZER if self._use_model else Effort.OFFLINE)
        except Unready as unready:
            assert unready.context
            summarizing = Summarizing(
                wiring.runtime, self._handle, wiring.steps.model, unready.context.budget
            )
            wiring.wait_for(summarizing.run, unready.context.due)
            context = self._build(Effort.AFTER_SUMMARIZER)
        after = self._handle.head()
        self.result.compactions += after.state.floor != before.state.floor
        if (summary := after.summary) and summary.seq > before.state.seq:
            self.result.summary_tokens += self._summary_cost(before, summary, context.budget)
        messages = context.messages
        self._repeated += min(self._shared_tokens(messages), context.tokens)
        self._last = messages
        self.result.sizes.append(context.tokens)

    def _build(self, effort: Effort) -> Context:
        def build(draft: Draft) -> tuple[Context, float]:
            began = time.perf_counter()
            return settle(
                draft, self._wiring.contexts, Needs(), effort
            ), time.perf_counter() - began

        context, seconds = self._handle.write(build)
        self._seconds.append(seconds)
        return context

    def _summary_cost(self, before: Head, summary: e.HistorySummarized, budget: int) -> int:
        """What a model reads and writes for this summary, whether or not one wrote it."""
        count, policy = self._wiring.contexts.count, before.policy
        whole = compaction.unsummarized(before, summary.through, budget)
        read = budget or compaction.TOKENS_WITH_NO_BUDGET
        so_far, total = count(whole.previous.text) if whole.previous else 0, 0
        for call in compaction.in_calls(whole, policy.summary_window_messages, read):
            transcript = count(str(self._wiring.contexts.transcript(call.messages, read // 2)))
            total += _SUMMARY_INSTRUCTION_TOKENS + so_far + transcript + count(summary.text)
            so_far = count(summary.text)
        return total

    def _shared_tokens(self, messages: list[dict[str, Any]]) -> int:
        count, tokens = self._wiring.contexts.count, 0
        for new, old in zip(messages, self._last, strict=False):
            if new != old:
                return tokens + count(commonprefix([_words(new), _words(old)]))  # noqa: RUF071
            tokens += count(_words(new)) + MESSAGE_TOKENS
        return tokens

    def answer(self, questions: Sequence[tuple[str, Sequence[e.MessageAdded]]]) -> None:
        """Evidence counts only if its whole text is in the context."""
        self._flush()
        chat, shares = Conversation(self._wiring, self._handle), []
        for text, evidence in questions:
            seen = "\n".join(map(_words, chat.context(text).messages))
            if evidence:
                shares.append(sum(m.text.strip() in seen for m in evidence) / len(evidence))
        self.result.evidence_share = round(sum(shares) / len(shares), 4) if shares else None

    def finish(self, cached_price: float) -> Replayed:
        result, seconds = self.result, sorted(self._seconds)
        result.requests, result.tokens_sent = len(result.sizes), sum(result.sizes)
        if result.requests:
            result.prefix_share = round(self._repeated / result.tokens_sent, 4)
            saved = self._repeated * (1 - cached_price)
            result.billed_tokens = round(result.tokens_sent - saved + result.summary_tokens)
            result.build_ms_p50 = round(1000 * seconds[len(seconds) // 2], 3)
            result.build_ms_p99 = round(1000 * seconds[len(seconds) * 99 // 100], 3)
        return result


def _words(message: Mapping[str, Any]) -> str:
    content = message["content"] or ""
    if not isinstance(content, str):
        content = "\n".join(part.get("text", "") for part in content)
    calls = (call["function"]["arguments"] for call in message.get("tool_calls", ()))
    return "\n".join([content, *calls])
