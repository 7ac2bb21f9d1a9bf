"""Embedders by name: `PROVIDER:NAME` for an OpenAI-compatible endpoint, or `local:NAME`."""

from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import Any

import anyio
import orjson

from turnlog.adapters.providers.models import ChatModel, ResponsesModel
from turnlog.adapters.providers.names import find_model
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.failures import ProviderError
from turnlog.engine.turn.runtime import Runtime
from turnlog.projections.search.vectors import Embed, Embedder

_SECONDS_FOR_A_CALL = 120


def find_embedder(given: str | Embed, runtime: Runtime) -> Embedder:
    """Raises `InvalidInput`."""
    if not isinstance(given, str):
        if iscoroutinefunction(given):
            raise InvalidInput(
                "embeddings must be a plain function; it runs on a thread of its own"
            )
        return Embedder(getattr(given, "__qualname__", type(given).__name__), given)
    prefix, _, name = given.partition(":")
    if prefix.strip().lower() == "local" and name.strip():
        try:
            from turnlog.adapters.providers.local_embedder import LocalEmbedder
        except ImportError:
            raise InvalidInput("a local embedder needs turnlog's `embeddings` extra") from None
        return Embedder(given, LocalEmbedder(name.strip()))
    return Embedder(given, _at_endpoint(given, runtime))


def _at_endpoint(given: str, runtime: Runtime) -> Callable[[list[str]], Any]:
    model = find_model(given)
    if not isinstance(model, ChatModel | ResponsesModel):
        raise InvalidInput(f"the provider of {given} has no embeddings")

    async def embed(texts: list[str]) -> list[Any]:
        body = orjson.dumps({"model": given.partition(":")[2].strip(), "input": texts})
        with anyio.fail_after(_SECONDS_FOR_A_CALL):
            answer = await model.endpoint.post_json("/embeddings", body)
        try:
            rows = sorted(answer["data"], key=lambda row: row.get("index", 0))
            return [row["embedding"] for row in rows]
        except (KeyError, TypeError, AttributeError):
            raise ProviderError(f"{given} did not answer with embeddings") from None

    return lambda texts: runtime.portal.call(embed, texts)
