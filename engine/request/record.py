"""Recording a request: serialised once, so that what is audited is what is sent."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from turnlog.engine.log.draft import Draft
from turnlog.engine.model.events import (
    SIDE,
    MessageAdded,
    RequestRecorded,
    ResponseRecorded,
    packed,
)
from turnlog.engine.model.failures import ProviderError
from turnlog.engine.model.limits import clean_text
from turnlog.engine.model.parts import Usage
from turnlog.engine.model.tokens import MESSAGE_TOKENS, Counter
from turnlog.engine.request.account import shortened
from turnlog.engine.request.blocks import Block
from turnlog.engine.request.body import write_body
from turnlog.engine.request.context import Context, ContextSpec
from turnlog.engine.request.digest import digest_of
from turnlog.engine.request.pieces import Piece
from turnlog.engine.request.ports import Format, Options
from turnlog.engine.request.prefix import read_prefix
from turnlog.engine.request.text import Text
from turnlog.engine.request.writing import RecipeWriter

_FEW = 6


@dataclass(frozen=True, slots=True)
class Request:
    """A recorded request. `body` is the bytes to send; `messages` is its context, OpenAI-style."""

    body: bytes
    event: RequestRecorded
    context: Context

    @property
    def messages(self) -> list[dict[str, Any]]:
        return self.context.messages

    @property
    def n(self) -> int:
        return self.event.n

    @property
    def tokens(self) -> int:
        return self.event.tokens

    @property
    def sha256(self) -> str:
        return self.event.sha256


def record_request(
    draft: Draft,
    body: Piece,
    context: Context,
    model: str | None,
    purpose: str = "reply",
    **fields: Any,
) -> Request:
    """`fields` are any others of the event."""
    is_reply = purpose == "reply"
    is_own = context.question and not draft.policy.group_context_sharing
    member = draft.event(context.question, MessageAdded).member if is_own else None
    recipe = RecipeWriter(draft, body, purpose, member)
    kept, account = shortened(draft, context.account) if is_reply else (0, context.account)
    reasons = tuple([recalled.reason for recalled in context.recalled])
    digest = digest_of(body.data, draft.last_digest)
    event = RequestRecorded(
        **draft.stamp(),
        n=draft.state.requests + 1,
        purpose=purpose,
        model=model,
        tokens=context.tokens,
        estimate=context.estimate,
        unsure=context.unsure,
        budget=context.budget,
        question=context.question,
        summary=context.summary,
        kept=context.kept.seq,
        account=tuple(account),
        account_kept=kept,
        recalled=tuple([recalled.message.seq for recalled in context.recalled]),
        recall_reasons=reasons if any(reasons) else (),
        excerpts=tuple([(r.message.seq, *span) for r in context.recalled for span in r.spans]),
        embedder=context.embedder,
        piece_count=recipe.count,
        pieces=recipe.pieces,
        body=packed(orjson.dumps(recipe.ops)) if len(context.recalled) > _FEW else recipe.ops,
        sha256=digest.hex,
        **fields,
    )
    draft.record(event)
    if is_reply:
        draft.places, draft.last_body, draft.last_call = recipe.places, None, None
        draft.last_account, draft.last_digest = (event.seq, context.account), digest
    elif purpose == SIDE:
        draft.side_places = recipe.places
    return Request(body.data, event, context)


def record_response(
    draft: Draft,
    request: Request,
    error: ProviderError | None = None,
    usage: Usage | None = None,
    text: str = "",
) -> None:
    """For a request of ours that gets no reply in the history."""
    draft.record(
        ResponseRecorded(
            **draft.stamp(),
            request=request.event.seq,
            status=(error and error.status) or 200,
            model=request.event.model,
            usage=usage,
            text=clean_text(str(error or text)),
        )
    )


def one_off(instructions: str, material: Text, count: Counter) -> Context:
    """The context of a side task, such as a summary: our instructions, and text to work on."""
    tokens = count(instructions) + count(str(material)) + 2 * MESSAGE_TOKENS
    return Context(Text(instructions), [Block("user", [material])], tokens, tokens)


class RequestSpec(NamedTuple):
    """All that shapes a request for a reply, beside the conversation.

    `fields` go into its event as they are.
    """

    format: Format
    options: Options
    context: ContextSpec
    fields: Mapping[str, Any] = {}

    @classmethod
    def of(cls, format: Format, options: Options, count: Counter, **fields: Any) -> "RequestSpec":
        context = ContextSpec(format.name, reserved_tokens(options, count))
        return cls(format, options, context, fields)

    def answering(self, question: int) -> "RequestSpec":
        return self.with_context(question=question)

    def with_context(self, **changes: Any) -> "RequestSpec":
        return self._replace(context=self.context._replace(**changes))

    def with_options(self, **changes: Any) -> "RequestSpec":
        return self._replace(options=self.options._replace(**changes))


def request_reply(draft: Draft, spec: RequestSpec, context: Context) -> Request:
    """Write a context in the spec's format, and record that."""
    prefix, signed = read_prefix(draft, context, spec.options)
    options = spec.options._replace(signed=signed) if signed else spec.options
    body = write_body(spec.format, context, options, draft.last_body)
    model = spec.format.name
    request = record_request(draft, body.piece, context, model, prefix=prefix, **spec.fields)
    draft.last_body = body.recorded(draft.places)
    return request


def reserved_tokens(options: Options, count: Counter) -> int:
    schemas = [*options.tools, options.schema] if options.schema else options.tools
    return count(orjson.dumps(schemas).decode()) if schemas else 0
