"""Where the gateway sends a call, and which headers cross it."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import httpx2

from turnlog.adapters.providers.endpoint import Endpoint
from turnlog.adapters.providers.models import in_format
from turnlog.adapters.providers.names import find_model, is_set_up
from turnlog.adapters.recorder.errors import NotCompatible
from turnlog.adapters.recorder.headers import passed_on, secrets_in, to_blank
from turnlog.adapters.recorder.recording import Destination
from turnlog.adapters.recorder.response import without_secrets
from turnlog.adapters.wire.sent import Wire
from turnlog.engine.model.errors import InvalidInput, NoModel
from turnlog.engine.request.ports import Model

# Named one by one, so that no token or cookie can cross under a name that we did not think of.
_TO_PROVIDER = re.compile(
    r"accept|content-type|openai-beta|anthropic-beta|anthropic-version|idempotency-key|via"
    r"|x-client-request-id|http-referer|x-title|traceparent|tracestate|user-agent|originator"
    r"|session[-_]id|thread-id|x-codex-[a-z-]+|x-openai-(?:internal-codex-[a-z-]+|subagent)"
)
_TO_CLIENT = re.compile(
    r"content-type|content-disposition|retry-after(-ms)?|x-should-retry|(x-)?request-id"
    r"|(x|anthropic)-ratelimit-.*|openai-(model|version|processing-ms)|x-codex-turn-state"
)
_VIA = f"1.1 turnlog-{os.urandom(4).hex()}"


@dataclass(frozen=True, slots=True)
class Upstream:
    """A provider's address. With no `credentials` of ours, the client's own pass, and so do all
    its other headers."""

    endpoint: Endpoint
    destination: Destination
    credentials: Mapping[str, str] | None = field(default=None, repr=False)

    def headers_for_provider(self, given: Mapping[str, str]) -> dict[str, str]:
        """Raises `InvalidInput` for a call that this gateway has sent to itself."""
        if self.credentials is None:
            return dict(_ascii(passed_on(given.items(), "accept-encoding")))
        if _VIA in given.get("via", ""):
            raise InvalidInput("the provider's address is that of this gateway")
        passed = {n: v for n, v in _ascii(given.items()) if _TO_PROVIDER.fullmatch(n)}
        passed["via"] = ", ".join(filter(None, (passed.get("via"), _VIA)))
        return {**self.credentials, **passed}

    def secrets(self, sent: Mapping[str, str], response: httpx2.Response) -> list[str]:
        theirs = secrets_in(sent) if self.credentials is None else []
        return to_blank([*self.endpoint.secrets, *theirs], response.status_code)

    def headers_for_client(self, response: httpx2.Response, secrets: list[str]) -> dict[str, str]:
        given = passed_on(response.headers.items(), "content-encoding", "date")
        return {
            name: without_secrets(value.encode(), secrets).decode()
            for name, value in _ascii(given)
            if self.credentials is None or _TO_CLIENT.fullmatch(name)
        }


def _ascii(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers if value.isascii()]


def servers_upstream(own: Model | None, wire: Wire, is_operator: bool) -> Upstream:
    """The provider of the server's `own` model if it has the format, and else the format's maker.

    A user's token reaches only the first, whatever other keys the server has in its environment.
    Raises `NoModel` and `NotCompatible`.
    """
    model = in_format(own, wire)
    if model and model.name:
        provider, _, name = model.name.partition(":")
        destination = Destination(provider, model.endpoint.host, model, name)
    elif is_operator and is_set_up(wire.provider):
        model = in_format(find_model(f"{wire.provider}:any"), wire)
        assert model
        destination = Destination(wire.provider, model.endpoint.host, own)
    elif own is None:
        raise NoModel
    else:
        key = f"{wire.provider.upper()}_API_KEY"
        raise NotCompatible(
            f"the provider of {own.name} does not take {wire.path}; set TURNLOG_MODEL to a name "
            f"such as {wire.provider}:NAME or, for the operator's calls, set {key}"
        )
    return Upstream(model.endpoint, destination, model.headers())
