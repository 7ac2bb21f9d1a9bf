"""What a call keeps of its own when the policy builds its context."""

from collections.abc import Sequence

from turnlog.adapters.recorder.body import element_piece
from turnlog.adapters.recorder.request import ClientRequest
from turnlog.adapters.recorder.scanning import exact
from turnlog.engine.align.known import Known
from turnlog.engine.model.tokens import Counter
from turnlog.engine.request.ports import Format, Options
from turnlog.engine.request.record import RequestSpec

_HELD_BY_PROVIDER = ("previous_response_id", "conversation")


def policy_spec(
    call: ClientRequest, format: Format, recorded: Sequence[Known], count: Counter
) -> RequestSpec:
    """The system messages and the assistant's first words that end a call stay as they are."""
    first = len(call.history.elements)
    while first and all(
        key.role in ("system", "assistant") for key in call.history.elements[first - 1].keys
    ):
        first -= 1
    tail = [
        element_piece(call, n, recorded, shared=False)
        for n in range(first, len(call.history.elements))
    ]
    in_tail = recorded[call.history.starts[first] :] if tail else ()

    ours = {"model", "tools", call.wire.history, call.wire.prompt, *_HELD_BY_PROVIDER}
    params = {name: exact(call.field(name)) for name in call.members if name not in ours}
    spec = RequestSpec.of(format, Options(call.tools, params, tail=tail), count)
    return spec.with_context(
        reserved=spec.context.reserved + sum(sent.tokens for sent in call.history.elements[first:]),
        tail=tuple(message.seq for known in in_tail for message in known.messages),
    )
