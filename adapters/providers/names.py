"""Model providers, by name."""

import os
from functools import lru_cache
from typing import NamedTuple

from turnlog.adapters.wire.chat_completions.request import ChatFormat
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.limits import check_kind, clean_text
from turnlog.engine.model.policy import suggest
from turnlog.engine.request.ports import Format, Model


class _Provider(NamedTuple):
    base_url: str
    key_variable: str
    url_variable: str


_PROVIDERS = {
    "openai": _Provider("https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "anthropic": _Provider("https://api.anthropic.com", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    "deepseek": _Provider("https://api.deepseek.com", "DEEPSEEK_API_KEY", "DEEPSEEK_BASE_URL"),
    "ollama": _Provider("http://127.0.0.1:11434/v1", "OLLAMA_API_KEY", "OLLAMA_BASE_URL"),
    "openrouter": _Provider(
        "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "OPENROUTER_BASE_URL"
    ),
    "gemini": _Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        "GEMINI_BASE_URL",
    ),
}


def find_model(name: str, *, base_url: str | None = None, api_key: str | None = None) -> Model:
    """A model from `PROVIDER:NAME`, with the address and key in that provider's usual variables.

    With a `base_url` of your own, the key in the environment is not used: it is the provider's.
    """
    from turnlog.adapters.providers.endpoint import Endpoint
    from turnlog.adapters.providers.models import AnthropicModel, ChatModel

    check_kind(base_url, str | None, "base_url", "a string")
    check_kind(api_key, str | None, "api_key", "a string")
    provider, _, model = clean_text(name, "the model").partition(":")
    provider = provider.strip().lower()
    if not model.strip():
        raise InvalidInput(f"a model is named PROVIDER:NAME, such as openai:NAME, not {name!r}")
    if provider not in _PROVIDERS:
        raise InvalidInput(f"unknown provider {provider!r}{suggest(provider, _PROVIDERS)}")
    usual = _PROVIDERS[provider]
    if base_url is None:
        api_key = api_key or os.environ.get(usual.key_variable)
        base_url = os.environ.get(usual.url_variable)
        if not base_url and provider == "ollama":
            base_url = _ollama_host()
    base_url = (base_url or usual.base_url).strip().rstrip("/")
    if provider == "ollama" and not base_url.endswith("/v1"):
        base_url += "/v1"
    endpoint = Endpoint(provider, base_url, (api_key or "").strip(), usual.key_variable)
    if provider == "anthropic":
        return AnthropicModel(model.strip(), endpoint)
    return ChatModel(model.strip(), endpoint)


@lru_cache(32)
def find_format(name: str | None) -> Format:
    """How to write a request for a caller's own client. A bare name is OpenAI-compatible."""
    name = name and clean_text(name, "the model")
    if name and name.partition(":")[0] in _PROVIDERS:
        return find_model(name)
    return ChatFormat("openai", name)


def _ollama_host() -> str | None:
    host = os.environ.get("OLLAMA_HOST")
    if not host or "://" in host:
        return host
    return f"http://{host}" if ":" in host else f"http://{host}:11434"
