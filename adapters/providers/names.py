"""Model providers, by name."""

import os
from functools import lru_cache
from typing import NamedTuple

from turnlog.adapters.wire.chat_completions.request import ChatFormat, is_openais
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
    "azure": _Provider("", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"),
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
_PREFIXES = [
    provider + format
    for provider in _PROVIDERS
    for format in (("",) if provider == "anthropic" else ("", "-chat", "-responses"))
]
_NO_ADDRESS = "https://azure.invalid"
"""Azure has no usual address, and a request that is only written needs none."""


def find_model(name: str, *, base_url: str | None = None, api_key: str | None = None) -> Model:
    """A model from `PROVIDER:NAME`, with the address and key in that provider's usual variables.

    `PROVIDER-chat:` or `PROVIDER-responses:` chooses an OpenAI-compatible provider's format.
    With a `base_url` of your own, the key in the environment is not used: it is the provider's.
    """
    from turnlog.adapters.providers.endpoint import Endpoint
    from turnlog.adapters.providers.models import AnthropicModel, ChatModel, ResponsesModel

    check_kind(base_url, str | None, "base_url", "a string")
    check_kind(api_key, str | None, "api_key", "a string")
    prefix, _, model = clean_text(name, "the model").partition(":")
    prefix, model = prefix.strip().lower(), model.strip()
    if not model:
        raise InvalidInput(f"a model is named PROVIDER:NAME, such as openai:NAME, not {name!r}")
    if prefix not in _PREFIXES:
        raise InvalidInput(f"unknown provider {prefix!r}{suggest(prefix, _PREFIXES)}")
    provider, _, format = prefix.partition("-")
    usual = _PROVIDERS[provider]
    if base_url is None:
        api_key = api_key or os.environ.get(usual.key_variable)
    address = _address(provider, base_url)
    endpoint = Endpoint(provider, address, (api_key or "").strip(), usual.key_variable)
    if provider == "anthropic":
        return AnthropicModel(model, endpoint)
    is_azures_newer = provider == "azure" and "/deployments/" not in address
    has_responses = is_azures_newer or (provider == "openai" and is_openais(endpoint.host))
    if format == "responses" or (has_responses and not format):
        return ResponsesModel(prefix, model, endpoint, was_asked_for=bool(format))
    return ChatModel(prefix, model, endpoint)


@lru_cache(32)
def find_format(name: str | None) -> Format:
    """How to write a request for a caller's own client. A bare name is OpenAI-compatible."""
    name = name and clean_text(name, "the model")
    prefix = (name or "").partition(":")[0]
    if name and prefix in _PREFIXES:
        address = _NO_ADDRESS if prefix.startswith("azure") else None
        return find_model(name, base_url=address).for_own_client
    return ChatFormat("openai", name)


def provider_at(host: str) -> str | None:
    """The provider whose usual address this is."""
    if host.endswith(".azure.com"):
        return "azure"
    return next(
        (name for name, usual in _PROVIDERS.items() if f"//{host}/" in usual.base_url + "/"), None
    )


def is_set_up(provider: str) -> bool:
    """Whether the environment has a key or an address for it."""
    usual = _PROVIDERS[provider]
    return bool(os.environ.get(usual.key_variable) or os.environ.get(usual.url_variable))


def _address(provider: str, given: str | None) -> str:
    usual = _PROVIDERS[provider]
    if given is None:
        given = os.environ.get(usual.url_variable) or (
            _ollama_host() if provider == "ollama" else ""
        )
    if not (address := (given or usual.base_url).strip()):
        raise InvalidInput(f"{provider} needs its address, in {usual.url_variable}")
    path, mark, query = address.partition("?")
    path = path.rstrip("/")
    if provider == "ollama" and not path.endswith("/v1"):
        path += "/v1"
    if provider == "azure" and path.count("/") == 2:  # a resource's address, with no path
        path += "/openai/v1"
    return path + mark + query


def _ollama_host() -> str | None:
    host = os.environ.get("OLLAMA_HOST")
    if not host or "://" in host:
        return host
    return f"http://{host}" if ":" in host else f"http://{host}:11434"
