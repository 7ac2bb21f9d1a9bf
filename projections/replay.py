"""What-if replay: a stored conversation's messages, run under other policies in a scratch store."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from os.path import commonprefix
from typing import Any

from turnlog.engine.concurrency.blocking import run_blocking
from turnlog.engine.decide import commands, compaction, exchange
from turnlog.engine.decide.plan import Found, Incoming, Need, plan
from turnlog.engine.decide.reference import ConversationRef
from turnlog.engine.decide.settings import PendingSettings, set_prompt
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.visible import Withdrawn, visible_message
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import InvalidInput, NoModel, OverBudget
from turnlog.engine.model.limits import check_kind
from turnlog.engine.model.messages import NewMessage, read_message
from turnlog.engine.model.policy import Policy, check_policy
from turnlog.engine.model.progress import Progress
from turnlog.engine.model.tokens import MESSAGE_TOKENS
from turnlog.engine.request.context import Context, ContextSpec
from turnlog.engine.turn.effects import BlockingEffects, OfflineEffects
from turnlog.engine.turn.preview import preview
from turnlog.engine.turn.runtime import Runtime

_SUMMARY_INSTRUCTION_TOKENS = 100
_CARRIED = (
    e.PromptChanged,
    e.PromptPatched,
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
    scratch: Callable[[], AbstractContextManager[Runtime]],
    conversation: ConversationAt,
    policies: Mapping[str, Policy],
    questions: Sequence[tuple[str, Sequence[int]]],
    cached_price: float,
    use_model: bool,
    progress: Progress | None,
) -> list[Replayed]:
    """`scratch` gives an empty log that is set up as the real one is."""
    check_kind(policies, Mapping, "policies", "a mapping from a name to a Policy")
    check_kind(cached_price, int | float, "the cached price", "a number")
    for policy in policies.values():
        check_policy(policy)
    if not 0 <= cached_price <= 1:
        raise InvalidInput(f"the cached price is a share from 0 to 1, not {cached_price}")
    evidence = _evidence(conversation, questions)
    results = []
    for n, (name, policy) in enumerate(policies.items()):
        with scratch() as runtime:
            if use_model and not runtime.steps.model:
                raise NoModel
            run = _Run(runtime, policy, Replayed(name), use_model)
            try:
                withdrawn = Withdrawn(conversation)
                for event in conversation.events(types=tuple(kind.type for kind in _CARRIED)):
                    if isinstance(event, e.PromptPatched):
                        text = conversation.prompt_of(event.seq)
                        event = e.PromptChanged(seq=event.seq, at=event.at, text=text)
                    if not (isinstance(event, e.MessageAdded) and event.seq in withdrawn):
                        run.take(event)
                    if progress:
                        progress(
                            n * conversation.state.seq + event.seq,
                            len(policies) * conversation.state.seq,
                        )
                run.answer(evidence)
            except OverBudget as error:
                run.result.error = str(error)
            results.append(run.finish(cached_price))
    return results


def _evidence(
    conversation: ConversationAt, questions: Sequence[tuple[str, Sequence[int]]]
) -> list[tuple[str, list[e.MessageAdded]]]:
    try:
        given = [(text, list(seqs)) for text, seqs in questions]
    except (TypeError, ValueError):
        raise InvalidInput("questions must be pairs of a text and a list of seqs") from None
    return [(text, [visible_message(conversation, seq) for seq in seqs]) for text, seqs in given]


class _Run:
    """A request is built wherever the assistant spoke after the user or a tool."""

    def __init__(self, runtime: Runtime, policy: Policy, result: Replayed, use_model: bool) -> None:
        self._runtime, self._contexts, self.result = runtime, runtime.contexts, result
        self._ref = ConversationRef.open(runtime.journal, "replay", None)
        self._ref.pending = PendingSettings(policy)
        kind = BlockingEffects if use_model else OfflineEffects
        self._effects = kind(runtime, self._ref, runtime.steps)
        self._waiting: list[e.Event] = []
        self._seqs: dict[int, int] = {}
        self._last_role = "assistant"
        self._last: list[dict[str, Any]] = []
        self._repeated = 0
        self._planned_at = 0.0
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

        self._ref.write(copy_all)
        self._waiting.clear()

    def _copy(self, draft: Draft, event: e.Event) -> None:
        if isinstance(event, e.MessageAdded):
            quotes = tuple(self._seqs[seq] for seq in event.quotes if seq in self._seqs)
            fields = {"at": event.at, "speaker": event.speaker, "member": event.member}
            new = NewMessage(event.role, event.content, event.tokens, fields)
            self._seqs[event.seq] = exchange.add(draft, new, quotes=quotes).seq
        elif isinstance(event, e.MessagePinned | e.MessageUnpinned):
            if event.message in self._seqs:
                draft.record(type(event)(**draft.stamp(), message=self._seqs[event.message]))
        elif isinstance(event, e.SkillLoaded):
            commands.load_skill(draft, event.name, event.instructions)
        elif isinstance(event, e.PromptChanged):
            set_prompt(draft, event.text)
        else:
            commands.clear(draft)

    def _request(self) -> None:
        self._flush()
        before, began = self._ref.current(), time.perf_counter()
        context = run_blocking(self._effects.until_ready(self._plan))
        self._seconds.append(self._planned_at - began)
        after = self._ref.current()
        self.result.compactions += after.state.floor != before.state.floor
        if (summary := after.summary) and summary.seq > before.state.seq:
            self.result.summary_tokens += self._summary_cost(before, summary, context.budget)
        messages = context.messages
        self._repeated += min(self._shared_tokens(messages), context.tokens)
        self._last = messages
        self.result.sizes.append(context.tokens)

    def _plan(self, draft: Draft, found: Found) -> Context | Need:
        step = plan(draft, self._contexts, ContextSpec(), found)
        self._planned_at = time.perf_counter()  # before the commit, which is no part of building
        return step

    def _summary_cost(
        self, before: ConversationAt, summary: e.HistorySummarized, budget: int
    ) -> int:
        """What a model reads and writes for this summary, whether or not one wrote it."""
        count, policy = self._contexts.count, before.policy
        whole = compaction.unsummarized(before, summary.through, budget)
        read = budget or compaction.TOKENS_WITH_NO_BUDGET
        so_far, total = count(whole.previous.text) if whole.previous else 0, 0
        for call in compaction.in_calls(whole, policy.summary_window_messages, read):
            transcript = count(str(self._contexts.transcript(call.messages, read // 2)))
            total += _SUMMARY_INSTRUCTION_TOKENS + so_far + transcript + count(summary.text)
            so_far = count(summary.text)
        return total

    def _shared_tokens(self, messages: list[dict[str, Any]]) -> int:
        count, tokens = self._contexts.count, 0
        for new, old in zip(messages, self._last, strict=False):
            if new != old:
                return tokens + count(commonprefix([_words(new), _words(old)]))  # noqa: RUF071
            tokens += count(_words(new)) + MESSAGE_TOKENS
        return tokens

    def answer(self, questions: Sequence[tuple[str, Sequence[e.MessageAdded]]]) -> None:
        """Evidence counts only if its whole text is in the context."""
        self._flush()
        conversation, shares = self._ref.current(), []
        for text, evidence in questions:
            asked = Incoming(read_message({"role": "user", "content": text}))
            context = preview(self._runtime, self._ref, conversation, asked, is_past=False)
            seen = "\n".join(map(_words, context.messages))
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
