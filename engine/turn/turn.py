"""A turn's life: it waits its place, begins, is answered or stopped, and ends exactly once."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import suppress
from types import TracebackType

import anyio

from turnlog.engine import decisions
from turnlog.engine import events as e
from turnlog.engine.errors import (
    ConversationClosed,
    InvalidInput,
    NoModel,
    TurnFailed,
    TurnlogError,
)
from turnlog.engine.handle import Handle
from turnlog.engine.limits import clean_text
from turnlog.engine.log.head import Draft
from turnlog.engine.messages import NewMessage
from turnlog.engine.parts import Status, text_of
from turnlog.engine.request.model import Options
from turnlog.engine.turn import lease
from turnlog.engine.turn.answering import Answering
from turnlog.engine.turn.beginning import Ask, Beginning, Begun, ending_of
from turnlog.engine.turn.gate import Blocked
from turnlog.engine.turn.requesting import Requesting
from turnlog.engine.turn.runtime import Runtime
from turnlog.engine.turn.scribe import Scribe, TurnLost
from turnlog.engine.turn.steps import Steps, Verdict
from turnlog.engine.turn.updates import Update, Updates


class Turn:
    """Use with `async with`, and read its updates with `async for`.

    Entering waits until the question is recorded, and raises if it cannot be. Leaving waits for
    the reply, unless an error or a `break` leaves the updates half read: that interrupts it.
    `reply` is set once it has ended, and `error` if it failed.
    """

    def __init__(self, runtime: Runtime, handle: Handle, steps: Steps, ask: Ask) -> None:
        if steps.model is None and not steps.handlers:
            raise NoModel
        self._runtime, self._handle, self._steps = runtime, handle, steps
        self._updates = Updates()
        self._requesting = (
            Requesting(runtime, steps.model, _options(steps)) if steps.model else None
        )
        self._beginning = Beginning(runtime, handle, steps, ask, self._requesting)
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
        handle = self._handle
        async with self._runtime.watch.in_line((handle.name, handle.generation)):
            begun = await self._beginning.begin()
            self.seq = begun.reply.turn if begun.reply else begun.head.state.turn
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
        steps, scribe = self._steps, Scribe(self._handle, self.seq)
        answering = Answering(
            self._runtime, steps, scribe, self._updates, self._requesting, begun.head
        )
        reply, verdict = None, None
        status: Status = "interrupted"
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + steps.timeout)
        if self._stopped:
            self._scope.cancel()
        running = (begun.head.lineage.stream, self.seq)
        self._handle.journal.running_turns.add(running)
        try:
            with (
                self._runtime.watch.listening(*running, self.stop),
                self._scope,
            ):
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(scribe.keep_lease, lambda: answering.reply)
                    reply = await answering.answer(begun.request)
                    tasks.cancel_scope.cancel()
            if self._scope.cancelled_caught and not self._stopped:
                status = "timeout"
        except Exception as raised:
            error = _innermost(raised)
            if isinstance(error, Blocked):
                status, verdict = "rejected", error.verdict
            elif not isinstance(error, TurnLost | ConversationClosed):
                status, self.error = "failed", _as_ours(error)
        finally:  # also when the caller's task is cancelled
            self._handle.journal.running_turns.discard(running)
            ending = reply or self._early_ending(answering, status)
            with anyio.CancelScope(shield=True):
                recorded = self._announce(await self._end(scribe, answering, ending, verdict))
        return recorded

    def _early_ending(self, answering: Answering, status: Status) -> NewMessage:
        reply = answering.reply
        text = self._steps.refusal if status == "rejected" else reply.text if reply else ""
        error = clean_text(str(self.error)[:2_000]) if self.error else None
        fields = reply.fields if reply else {}
        return NewMessage.of("assistant", text, status=status, error=error, **fields)

    async def _end(
        self, scribe: Scribe, answering: Answering, ending: NewMessage, verdict: Verdict | None
    ) -> e.MessageAdded:
        status, written = ending.extra.get("status", "completed"), answering.reply
        if answering.citations and status != "rejected":
            ending.extra["citations"] = tuple(answering.citations)

        def end(draft: Draft) -> tuple[e.MessageAdded, str | None]:
            if status == "interrupted":
                lease.interrupt(draft)
            if status != "completed":
                lease.close_calls(draft, "interrupted")
            reply = decisions.add_message(draft, ending, turn=self.seq)
            if written and written.gates and (verdict or status == "completed"):
                original = written.gates["text"].original if verdict else ""
                decisions.record_verdict(draft, reply, verdict or Verdict(False), original)
            ended = decisions.end_if_last_round(draft)
            return reply, decisions.end_notice(draft.policy) if ended else None

        try:
            reply, notice = await scribe.write(end)
        except (TurnLost, TurnlogError) as error:
            return await self._unrecorded(ending, error)
        if notice:
            self._updates.add(Update("notice", notice))
        if status == "completed" and self._steps.model:
            self._runtime.after_turn(self._handle, self._steps.model)
        return reply

    async def _unrecorded(self, ending: NewMessage, error: Exception) -> e.MessageAdded:
        """The ending could not be written. Say what the log says, if it says anything."""
        status: Status = "interrupted"
        with suppress(TurnlogError):
            head = await anyio.to_thread.run_sync(self._handle.head)
            if closed := ending_of(head, self.seq):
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


def _options(steps: Steps) -> Options:
    return Options(
        tools=[tool.schema for tool in steps.tools],
        params=steps.params,
        schema=steps.schema.model_json_schema() if steps.schema else None,
        stream=True,
    )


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
