"""A turn's life: it waits its place, begins, is answered or stopped, and ends exactly once."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import suppress
from types import TracebackType

import anyio

from turnlog.engine.decide import exchange, lease
from turnlog.engine.decide.plan import Again, Incoming
from turnlog.engine.decide.reference import ConversationRef
from turnlog.engine.log.draft import Draft
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import ConversationClosed, InvalidInput, NoModel, TurnlogError
from turnlog.engine.model.failures import Silence, TurnFailed
from turnlog.engine.model.limits import clean_text
from turnlog.engine.model.messages import NewMessage, Verdict
from turnlog.engine.model.parts import Status, text_of
from turnlog.engine.request.record import RequestSpec
from turnlog.engine.turn.ahead import summarize_ahead
from turnlog.engine.turn.begin import Begun, begin, ending_of
from turnlog.engine.turn.effects import Effects
from turnlog.engine.turn.moderation import Blocked
from turnlog.engine.turn.runtime import Runtime
from turnlog.engine.turn.steps import Steps
from turnlog.engine.turn.tool_loop import ToolLoop
from turnlog.engine.turn.updates import Update, Updates
from turnlog.engine.turn.writer import TurnLost, TurnWriter


class Turn:
    """Use with `async with`, and read its updates with `async for`.

    Entering waits until the question is recorded, and raises if it cannot be. Leaving waits for
    the reply, unless an error or a `break` leaves the updates half read: that interrupts it.
    `reply` is set once it has ended, and `error` if it failed.
    """

    def __init__(
        self, runtime: Runtime, ref: ConversationRef, steps: Steps, asked: Incoming | Again
    ) -> None:
        if steps.model is None and not steps.handlers:
            raise NoModel
        self._runtime, self._ref, self._steps, self._asked = runtime, ref, steps, asked
        self._updates = Updates()
        count = runtime.contexts.count
        self._spec = RequestSpec.of(steps.model, steps.options(), count) if steps.model else None
        self._entered: anyio.Event | None = None
        self._scope: anyio.CancelScope | None = None
        self._stopped = self._reading = False
        self._refused: Exception | None = None
        self.seq = 0
        self.reply: e.MessageAdded | None = None
        self.error: TurnlogError | None = None

    async def __aenter__(self) -> Turn:
        self._entered, self._tasks = anyio.Event(), anyio.create_task_group()
        await self._tasks.__aenter__()
        self._tasks.start_soon(self._run_in_background)
        try:
            await self._entered.wait()
            if self._refused:
                raise self._refused
        except BaseException:
            self._tasks.cancel_scope.cancel()
            await self._tasks.__aexit__(None, None, None)
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, _: object, __: TracebackType | None
    ) -> None:
        if kind or self._reading:
            self.stop()
        await self._tasks.__aexit__(None, None, None)

    async def __aiter__(self) -> AsyncIterator[Update]:
        if self._entered is None:
            raise InvalidInput("read a turn inside `async with chat.send(...) as turn`")
        self._reading = True
        async for update in self._updates.follow():
            yield update

    def updates(self, start: int = 0) -> AsyncIterator[Update]:
        """For any number of other readers, from any update on. They never stop the turn."""
        return self._updates.follow(start)

    def stop(self) -> None:
        """Interrupt it, from its own event loop."""
        self._stopped = True
        if self._scope:
            self._scope.cancel()

    async def _run_in_background(self) -> None:
        assert self._entered
        try:
            await self.run()
        except Exception as error:
            self._refused = error
        finally:
            self._entered.set()

    async def run(self) -> e.MessageAdded:
        """The whole turn, with no reader. Raises only if the question cannot be recorded."""
        runtime, ref, steps = self._runtime, self._ref, self._steps
        async with runtime.queue.in_line((ref.name, ref.generation)):
            begun = await begin(Effects(runtime, ref, steps), self._spec, self._asked)
            self.seq = begun.reply.turn if begun.reply else begun.conversation.state.turn
            self._updates.add(Update("begin", message=begun.question))
            if self._entered:
                self._entered.set()
            if begun.reply is None:
                return await self._answer(begun)
            if begun.reply.text and begun.reply.status != "rejected":
                self._updates.add(Update("text", begun.reply.text))
            if begun.reply.status == "failed":
                self.error = TurnFailed(f"{begun.reply.error}; `regenerate` tries again")
            return self._announce(begun.reply)

    async def _answer(self, begun: Begun) -> e.MessageAdded:
        steps = self._steps
        writer = TurnWriter(self._runtime, self._ref, steps, self.seq)
        tool_loop = ToolLoop(writer, self._spec, self._updates, begun.conversation)
        reply, verdict = None, None
        status: Status = "interrupted"
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + steps.seconds)
        if self._stopped:
            self._scope.cancel()
        running = (begun.conversation.stream, self.seq)
        self._ref.journal.running_turns.add(running)
        try:
            with (
                self._runtime.interrupts.listening(*running, self.stop),
                self._scope,
            ):
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(writer.keep_lease, lambda: tool_loop.reply)
                    reply = await tool_loop.answer(begun.request)
                    tasks.cancel_scope.cancel()
            if self._scope.cancelled_caught and not self._stopped:
                status = "timeout"
        except Exception as raised:
            error = _innermost(raised)
            if isinstance(error, Blocked):
                status, verdict = "rejected", error.verdict
            elif isinstance(error, Silence):
                status = "timeout"
            elif not isinstance(error, TurnLost | ConversationClosed):
                status, self.error = "failed", _as_ours(error)
        finally:  # also when the caller's task is cancelled
            self._ref.journal.running_turns.discard(running)
            ending = reply or self._early_ending(tool_loop, status)
            with anyio.CancelScope(shield=True):
                recorded = self._announce(await self._end(writer, tool_loop, ending, verdict))
        return recorded

    def _early_ending(self, tool_loop: ToolLoop, status: Status) -> NewMessage:
        reply = tool_loop.reply
        text = self._steps.refusal if status == "rejected" else reply.text if reply else ""
        error = clean_text(str(self.error)[:2_000]) if self.error else None
        measured = {"latency_ms": reply.latency_ms, "usage": reply.usage} if reply else {}
        return NewMessage.of("assistant", text, status=status, error=error, **measured)

    async def _end(
        self, writer: TurnWriter, tool_loop: ToolLoop, ending: NewMessage, verdict: Verdict | None
    ) -> e.MessageAdded:
        status, written = ending.extra.get("status", "completed"), tool_loop.reply
        if tool_loop.citations and status != "rejected":
            ending.extra["citations"] = tuple(tool_loop.citations)

        request, original = written.request if written else None, ""
        if not (written and written.moderators):
            verdict = None
        elif verdict:
            original = written.moderators["text"].original
        elif status == "completed":
            verdict = Verdict(blocked=False)

        def end(draft: Draft) -> tuple[e.MessageAdded, str | None]:
            if status == "interrupted":
                lease.interrupt(draft)
            if status != "completed":
                lease.close_calls(draft, "interrupted")
            reply = exchange.record_reply(draft, ending, request, verdict, original, turn=self.seq)
            return reply, draft.policy.notice_at_end if exchange.conclude(draft) else None

        try:
            reply, notice = await writer.write(end)
        except (TurnLost, TurnlogError) as error:
            return await self._unrecorded(ending, error)
        if notice:
            self._updates.add(Update("notice", notice))
        if status == "completed" and self._steps.model:
            summarize_ahead(self._runtime, self._ref, self._steps)
        return reply

    async def _unrecorded(self, ending: NewMessage, error: Exception) -> e.MessageAdded:
        """The ending could not be written. Say what the log says, if it says anything."""
        status: Status = "interrupted"
        with suppress(TurnlogError):
            conversation = await anyio.to_thread.run_sync(self._ref.current)
            if closed := ending_of(conversation, self.seq):
                self.error = TurnFailed(closed.error) if closed.status == "failed" else None
                return closed
        if not isinstance(error, ConversationClosed):
            status, self.error = "failed", _as_ours(error)
        return e.MessageAdded(
            seq=self.seq,
            at=0,
            role="assistant",
            status=status,
            content=text_of(ending.content),
            error=str(error),
        )

    def _announce(self, reply: e.MessageAdded) -> e.MessageAdded:
        assert reply.status != "streaming"
        self.reply, self._reading = reply, False
        if isinstance(self.error, TurnFailed):
            self.error.reply = reply
        self._updates.add(Update(reply.status, message=reply))
        return reply


def _innermost(error: Exception) -> Exception:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return error


def _as_ours(error: Exception) -> TurnlogError:
    if isinstance(error, TurnlogError):
        return error
    failure = TurnFailed(f"{type(error).__name__}: {error}")
    failure.__cause__ = error
    return failure
