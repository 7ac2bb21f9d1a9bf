"""One conversation: its commands and its turns."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from turnlog.adapters.messages.reading import (
    MessageFields,
    read_edit,
    read_keyed,
    read_member,
    read_one,
    read_question,
    read_reply,
)
from turnlog.adapters.providers.names import find_format, find_model
from turnlog.batch import Batch
from turnlog.engine.concurrency.blocking import run_blocking
from turnlog.engine.concurrency.twins import twin
from turnlog.engine.decide import commands, idle, lease, withdrawals
from turnlog.engine.decide.adding import (
    add_many,
    add_one,
    added_before,
    extended_before,
    run_commands,
)
from turnlog.engine.decide.exchange import written_before
from turnlog.engine.decide.plan import Again, Incoming
from turnlog.engine.decide.reference import ConversationRef, Earlier
from turnlog.engine.decide.settings import PendingSettings
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.visible import visible_message
from turnlog.engine.model import events as e
from turnlog.engine.model.limits import (
    check_kind,
    clean_name,
    clean_text,
    clean_title,
)
from turnlog.engine.model.messages import Input, NewMessage
from turnlog.engine.model.policy import Policy
from turnlog.engine.request.record import Request, RequestSpec
from turnlog.engine.turn.effects import BlockingEffects, Effects
from turnlog.engine.turn.options import (
    PrepareOptions,
    QuestionOptions,
    SendOptions,
    TurnOptions,
    prepare_options,
    with_options,
)
from turnlog.engine.turn.prepare import prepare
from turnlog.reading import ConversationRecord

if TYPE_CHECKING:
    from turnlog.engine.turn.turn import Turn


class Conversation(ConversationRecord):
    """Once it is ended or deleted, writes raise `ConversationClosed`.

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
        return self._ref.write(*_adding(read_one(role, content, fields), expect))

    async def aadd(
        self,
        role: str,
        content: Input | None,
        *,
        expect: int | None = None,
        **fields: Unpack[MessageFields],
    ) -> e.MessageAdded:
        return await self._ref.awrite(*_adding(read_one(role, content, fields), expect))

    def add_reply(
        self,
        response: Any,
        request: Request | None = None,
        *,
        member: str | None = None,
        key: str | None = None,
    ) -> e.MessageAdded:
        """Add what your own client returned, with its usage: an SDK's response, or its JSON.

        It answers `request` or, with none given, the prepared request that is waiting.
        """
        check_kind(request, Request | None, "request", "what `prepare` returned")
        reply = read_reply(response, {"member": member, "key": key})
        return self._ref.write(*_adding(reply, None, request))

    def extend(
        self,
        messages: Iterable[Any],
        *,
        key: str | None = None,
        expect: int | None = None,
    ) -> list[e.MessageAdded]:
        """Add any provider's messages, all or none. System ones at the start set the prompt."""
        read = read_keyed(messages, key)
        add = partial(add_many, messages=read, expected=expect)
        return self._ref.write(add, partial(extended_before, messages=read)) if read else []

    def write(self, batch: Batch, *, expect: int | None = None) -> list[e.MessageAdded]:
        """Carry out a batch's commands, all or none. Returns the messages that it added."""
        check_kind(batch, Batch, "the batch", "a turnlog.Batch")
        run = partial(run_commands, commands=batch.commands, expected=expect)
        return self._ref.write(run, partial(added_before, messages=batch.messages))

    def prepare(self, message: Input | None = None, **options: Unpack[PrepareOptions]) -> Request:
        """For your own client: record a user message and the request for it, in one commit.

        With no message, it is the next request of a tool loop: in a group, the `member`'s.
        Raises `OverBudget`.
        """
        return run_blocking(self._prepare(BlockingEffects, message, options))

    async def aprepare(
        self, message: Input | None = None, **options: Unpack[PrepareOptions]
    ) -> Request:
        return await self._prepare(Effects, message, options)

    def _prepare(
        self, effects: type[Effects], message: Input | None, options: PrepareOptions
    ) -> Coroutine[Any, Any, Request]:
        wiring, given = self._wiring, prepare_options(options)
        model, name = wiring.steps.model, options.get("model")
        format = model.for_own_client if model and not name else find_format(name)
        spec = RequestSpec.of(format, given, wiring.contexts.count, prepared=True)
        incoming = None if message is None else read_question(message, options)
        member = None if incoming else read_member(options)
        return prepare(
            effects(wiring, self._ref, wiring.steps.beside(spec)), spec, incoming, member
        )

    def send(self, message: Input, **options: Unpack[SendOptions]) -> Turn:
        """One turn, streamed: `async with chat.send(...) as turn: async for update in turn`."""
        own = QuestionOptions.__optional_keys__
        steps = {name: value for name, value in options.items() if name not in own}
        return self._turn(steps, read_question(message, options))

    def resend(self, seq: int | None = None, **options: Unpack[TurnOptions]) -> Turn:
        """`regenerate`, streamed."""
        return self._turn(options, Again(seq))

    def ask(self, message: Input, **options: Unpack[SendOptions]) -> e.MessageAdded:
        """One whole turn. Returns the reply, whose `status` says how it ended.

        Raises `TurnFailed` (such as `ProviderError`) if it failed; the failure is recorded.
        """
        return self._wait(self.send(message, **options))

    async def aask(self, message: Input, **options: Unpack[SendOptions]) -> e.MessageAdded:
        return await _finished(self.send(message, **options))

    def regenerate(self, seq: int | None = None, **options: Unpack[TurnOptions]) -> e.MessageAdded:
        """Withdraw a reply, or the last, and the rest of its exchange, and answer again."""
        return self._wait(self.resend(seq, **options))

    async def aregenerate(
        self, seq: int | None = None, **options: Unpack[TurnOptions]
    ) -> e.MessageAdded:
        return await _finished(self.resend(seq, **options))

    def _turn(self, options: Mapping[str, Any], asked: Incoming | Again) -> Turn:
        from turnlog.engine.turn.turn import Turn

        steps = with_options(self._wiring.steps, options, find_model)
        return Turn(self._wiring, self._ref, steps, asked)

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
        stopped = self._ref.interrupt()
        self._wiring.interrupts.poke()
        return stopped

    def edit(self, seq: int, content: Input) -> e.MessageAdded:
        """Withdraw a message and the rest of its exchange, and add its new wording."""
        wiring, ref = self._wiring, self._ref
        new = read_edit(visible_message(self._current(), seq).role, content)
        effects = BlockingEffects(wiring, ref, wiring.steps)
        verdict = run_blocking(effects.moderate(new)) if new.role == "user" else None
        wiring.stop_turn(ref)
        return ref.write(partial(withdrawals.edit, seq=seq, replacement=new, verdict=verdict))

    def retract(self, seq: int) -> None:
        """Take one message out of the history, the context and search. The record keeps it."""
        state = self._ref.current().state
        if state.turn and state.turn_question == seq:
            self._wiring.stop_turn(self._ref)
        self._ref.write(partial(withdrawals.retract, seq=seq))

    def pin(self, seq: int) -> None:
        """Keep a message in the context, whatever is compacted."""
        self._ref.write(partial(commands.pin, seq=seq))

    def unpin(self, seq: int) -> None:
        self._ref.write(partial(commands.unpin, seq=seq))

    def load_skill(self, name: str, instructions: str) -> None:
        """Add instructions to the system prompt. Loading a name again replaces them."""
        name, text = clean_name(name, "the skill's name"), clean_text(instructions)
        self._ref.write(partial(commands.load_skill, name=name, instructions=text))

    def configure(
        self,
        *,
        system: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        policy: Policy | None = None,
    ) -> None:
        """Record a new prompt, metadata or policy now. What is left out stays as it is."""
        self._ref.write(PendingSettings.checked(policy, system, metadata).record)

    def rename(self, title: str) -> None:
        self._ref.write(partial(commands.rename, title=clean_title(title)))

    def activate(self) -> None:
        """Make it its user's active conversation, as writing in it also does."""
        self._ref.write(commands.activate)

    def clear(self) -> None:
        """Start the context afresh. The history and the record stay."""
        self._ref.write(commands.clear)

    def end(self) -> None:
        """It stays readable. Its id, asked for again, starts a new conversation."""
        self._wiring.stop_turn(self._ref)
        self._ref.write(lease.end_conversation)

    def expire(self) -> bool:
        """End it if it has been idle for longer than its policy allows. Returns whether it did."""
        return idle.has_expired(self._ref.preview()) and self._ref.write(idle.expire)

    def delete(self) -> None:
        """Hide it from every view, for good. `Log.purge` erases its text."""
        self._ref.delete()
        self._wiring.interrupts.poke()

    def fork(self, seq: int | None = None, *, id: str | None = None) -> Conversation:
        """A new conversation that shares the history up to a message (the last, unless given)."""
        from turnlog.engine.decide.fork import fork

        child = ConversationRef.open(self._wiring.journal, id, None)
        fork(self._current(), seq, child)
        return Conversation(self._wiring, child)

    aadd_reply = twin(add_reply)
    awrite = twin(write)
    aexpire = twin(expire)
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
    message: NewMessage, expect: int | None, request: Request | None = None
) -> tuple[Callable[[Draft], e.MessageAdded], Earlier[e.MessageAdded]]:
    event = request.event if request else None
    add = partial(add_one, message=message, expected=expect, request=event)
    return add, partial(written_before, message=message) if "key" in message.extra else None


async def _finished(turn: Turn) -> e.MessageAdded:
    reply = await turn.run()
    if turn.error:
        raise turn.error
    return reply
