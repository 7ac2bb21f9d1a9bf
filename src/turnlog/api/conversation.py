"""One conversation: its commands and its turns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack

from turnlog.api.options import TurnOptions, with_options
from turnlog.api.preparing import PrepareOptions, Preparing
from turnlog.api.record import ConversationRecord, Quote, new_message, quoted
from turnlog.api.twins import twin
from turnlog.engine import decisions, withdrawals
from turnlog.engine import events as e
from turnlog.engine.errors import InvalidInput
from turnlog.engine.handle import Handle
from turnlog.engine.limits import MAX_NAME_CHARS, clean_name, clean_object, clean_text
from turnlog.engine.log.head import Draft
from turnlog.engine.log.visible import visible_message
from turnlog.engine.messages import Input, NewMessage, read_messages
from turnlog.engine.policy import Policy, check_policy
from turnlog.engine.request.record import Request
from turnlog.engine.turn import lease

if TYPE_CHECKING:
    from turnlog.engine.turn.turn import Turn


T = TypeVar("T")


class MessageFields(TypedDict, total=False):
    speaker: str | None
    member: str | None
    metadata: Mapping[str, Any] | None
    citations: Sequence[Any] | None
    time: datetime | None
    key: str | None
    tool_calls: Sequence[Any] | None
    tool_call_id: str | None
    name: str | None


class SendOptions(TurnOptions, total=False):
    quote: Quote
    speaker: str | None
    member: str | None
    metadata: Mapping[str, Any] | None
    key: str | None


class Conversation(ConversationRecord):
    """A handle. Once its conversation is ended or deleted, writes raise `ConversationClosed`.

    A write has reached the disk when it returns. Retried with the same `key`, it writes once.
    """

    def add(
        self,
        role: str,
        content: Input | None,
        *,
        expect: int | None = None,
        **fields: Unpack[MessageFields],
    ) -> e.MessageAdded:
        """Add one message. With `expect`, raises `Conflict` unless `seq` is still that."""
        return self._handle.write(_adding(role, content, expect, fields))

    async def aadd(
        self,
        role: str,
        content: Input | None,
        *,
        expect: int | None = None,
        **fields: Unpack[MessageFields],
    ) -> e.MessageAdded:
        return await self._handle.awrite(_adding(role, content, expect, fields))

    def extend(
        self,
        messages: Iterable[Mapping[str, Any]],
        *,
        key: str | None = None,
        expect: int | None = None,
    ) -> list[e.MessageAdded]:
        """Add OpenAI-style messages, all or none. System messages at the start set the prompt."""
        read = read_messages(messages)
        if key is not None:
            for first in (message for message in read if message.role != "system"):
                first.extra["key"] = clean_name(key, "the key")
                break
        if not read:
            return []
        return self._handle.write(partial(decisions.add_once, messages=read, expected=expect))

    def prepare(self, message: Input | None = None, **options: Unpack[PrepareOptions]) -> Request:
        """For your own client: record a user message and the request for it, in one commit.

        With no message, it is the next request of a tool loop. Raises `OverBudget`.
        """
        return Preparing(self._wiring, self._handle, message, options).run()

    async def aprepare(
        self, message: Input | None = None, **options: Unpack[PrepareOptions]
    ) -> Request:
        return await Preparing(self._wiring, self._handle, message, options).arun()

    def send(self, message: Input, **options: Unpack[SendOptions]) -> Turn:
        """One turn, streamed: `async with chat.send(...) as turn: async for update in turn`."""
        given: dict[str, Any] = dict(options)
        fields = {name: given.pop(name, None) for name in ("speaker", "member", "metadata", "key")}
        quotes = quoted(given.pop("quote", None))
        return self._turn(
            given, decisions.checked_question(new_message("user", message, **fields)), quotes
        )

    def resend(self, seq: int | None = None, **options: Unpack[TurnOptions]) -> Turn:
        """`regenerate`, streamed."""
        return self._turn(options, None, again=seq)

    def ask(self, message: Input, **options: Unpack[SendOptions]) -> e.MessageAdded:
        """One whole turn. Returns the reply, whose `status` says how it ended.

        Raises `TurnFailed` (such as `ProviderError`) if it failed; the failure is recorded.
        """
        return self._wait(self.send(message, **options))

    async def aask(self, message: Input, **options: Unpack[SendOptions]) -> e.MessageAdded:
        return await _finished(self.send(message, **options))

    def regenerate(self, seq: int | None = None, **options: Unpack[TurnOptions]) -> e.MessageAdded:
        """Withdraw a reply (the last, unless given) and all after it, and answer again."""
        return self._wait(self.resend(seq, **options))

    async def aregenerate(
        self, seq: int | None = None, **options: Unpack[TurnOptions]
    ) -> e.MessageAdded:
        return await _finished(self.resend(seq, **options))

    def _turn(
        self,
        options: Mapping[str, Any],
        question: NewMessage | None,
        quotes: Sequence[int] = (),
        again: int | None = None,
    ) -> Turn:
        from turnlog.engine.turn.beginning import Ask
        from turnlog.engine.turn.turn import Turn

        steps = with_options(self._wiring.steps, options)
        return Turn(self._wiring.runtime, self._handle, steps, Ask(question, quotes, again))

    def _wait(self, turn: Turn) -> e.MessageAdded:
        portal = self._wiring.portal
        finishing = portal.start_task_soon(_finished, turn)
        try:
            return finishing.result()
        except KeyboardInterrupt:
            portal.call(turn.stop)
            finishing.exception()  # until the text so far is saved
            raise

    def interrupt(self) -> bool:
        """Stop the running turn, in whichever process it runs. Returns whether there was one."""
        stopped = self._handle.interrupt()
        self._wiring.runtime.watch.poke()
        return stopped

    def edit(self, seq: int, content: Input) -> e.MessageAdded:
        """Withdraw a message and all after it, and add its new wording. `regenerate` answers it."""
        role = visible_message(self._head(), seq).role
        if role == "tool":
            raise InvalidInput(f"message {seq} is a tool's result; retract it instead")
        replacement = decisions.checked_question(new_message(role, content))
        verdict = self._wiring.moderate(replacement) if role == "user" else None
        return self._write_between_turns(
            partial(withdrawals.edit, seq=seq, replacement=replacement, verdict=verdict)
        )

    def retract(self, seq: int) -> None:
        """Take one message out of the history, the context and search. The record keeps it."""
        state = self._handle.head().state
        is_being_answered = state.turn and state.turn_question == seq
        write = self._write_between_turns if is_being_answered else self._handle.write
        write(partial(withdrawals.retract, seq=seq))

    def pin(self, seq: int) -> None:
        """Keep a message in the context, whatever is compacted."""
        self._handle.write(partial(decisions.pin, seq=seq))

    def unpin(self, seq: int) -> None:
        self._handle.write(partial(decisions.unpin, seq=seq))

    def load_skill(self, name: str, instructions: str) -> None:
        """Add instructions to the system prompt. Loading a name again replaces them."""
        name, text = clean_name(name, "the skill's name"), clean_text(instructions)
        self._handle.write(partial(decisions.load_skill, name=name, instructions=text))

    def configure(
        self,
        *,
        system: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        policy: Policy | None = None,
    ) -> None:
        """Record a new prompt, metadata or policy now. What is left out stays as it is."""
        check_policy(policy)
        system = None if system is None else clean_text(system, "the system prompt")
        cleaned = None if metadata is None else clean_object(metadata, "the metadata")
        self._handle.write(lambda draft: decisions.configure(draft, policy, system, cleaned))

    def rename(self, title: str) -> None:
        title = " ".join(clean_text(title, "the title").split())
        if not 0 < len(title) <= MAX_NAME_CHARS:
            raise InvalidInput(f"a title must have from 1 to {MAX_NAME_CHARS} characters")
        self._handle.write(lambda d: d.record(e.ConversationRenamed(**d.stamp(), title=title)))

    def activate(self) -> None:
        """Make it its user's active conversation, as writing in it also does."""
        self._handle.write(lambda draft: draft.record(e.ConversationActivated(**draft.stamp())))

    def clear(self) -> None:
        """Start the context afresh. The history and the record stay."""
        self._handle.write(decisions.clear)

    def end(self) -> None:
        """It stays readable. Its id, asked for again, starts a new conversation."""
        self._write_between_turns(lambda draft: draft.record(e.ConversationEnded(**draft.stamp())))

    def delete(self) -> None:
        """Hide it from every view, for good. `Log.purge` erases its text."""

        self._handle.delete()
        self._wiring.runtime.watch.poke()

    def fork(self, seq: int | None = None, *, id: str | None = None) -> Conversation:
        """A new conversation that shares the history up to a message (the last, unless given)."""
        from turnlog.engine.fork import fork

        child = Handle.open(self._wiring.journal, id, None)
        fork(self._head(), seq, child)
        return Conversation(self._wiring, child)

    def _write_between_turns(self, decide: Callable[[Draft], T]) -> T:
        def after_stopping(draft: Draft) -> T:
            lease.close_now(draft)
            return decide(draft)

        self._wiring.stop_turn(self._handle)
        return self._handle.write(after_stopping)

    aextend = twin(extend)
    ainterrupt = twin(interrupt)
    aedit = twin(edit)
    aretract = twin(retract)
    apin = twin(pin)
    aunpin = twin(unpin)
    aload_skill = twin(load_skill)
    aconfigure = twin(configure)
    arename = twin(rename)
    aactivate = twin(activate)
    aclear = twin(clear)
    aend = twin(end)
    adelete = twin(delete)
    afork = twin(fork)


def _adding(
    role: str, content: Input | None, expect: int | None, fields: Mapping[str, Any]
) -> Callable[[Draft], e.MessageAdded]:
    if fields and (unknown := fields.keys() - MessageFields.__optional_keys__):
        raise InvalidInput(f"a message has no field {min(unknown)!r}")
    message = new_message(role, content, **fields)

    def add(draft: Draft) -> e.MessageAdded:
        if message.role == "system":
            decisions.require_seq(draft, expect)
            return decisions.add_system(draft, message)
        (added,) = decisions.add_once(draft, [message], expect)
        if added.role == "assistant" and added.seq > draft.base_seq and not added.tool_calls:
            decisions.end_if_last_round(draft)
        return added

    return add


async def _finished(turn: Turn) -> e.MessageAdded:
    reply = await turn.run()
    if turn.error:
        raise turn.error
    return reply
