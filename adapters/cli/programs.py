"""Pointing a program at a gateway: by the usual variables, and for some agents by their flags."""

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from turnlog.adapters.gateway.private import SECRET_HEADER, PrivateGateway
from turnlog.engine.model.errors import InvalidInput

_OPENAI, _ANTHROPIC = "https://api.openai.com/v1", "https://api.anthropic.com"
_CHATGPT = "https://chatgpt.com/backend-api/codex"
# For each provider: its usual address, the variable that its SDK reads, and those of frameworks.
_USUAL = (
    (_OPENAI, "OPENAI_BASE_URL", "OPENAI_API_BASE"),
    (_ANTHROPIC, "ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
)
_ONLY_IF_SET = (
    *("AZURE_OPENAI_ENDPOINT", "DEEPSEEK_BASE_URL", "DEEPSEEK_API_BASE"),
    *("OPENROUTER_BASE_URL", "OLLAMA_BASE_URL"),
)
_PI_EXTENSION = Path(__file__).with_name("pi_extension.js")


@dataclass(slots=True)
class Program:
    arguments: list[str]
    environment: dict[str, str]


def pointed_at(
    gateway: PrivateGateway, command: Sequence[str], given: Mapping[str, str]
) -> Program:
    """Each call goes on to where the program would have sent it. Raises `InvalidInput`."""
    program = Program(list(command), dict(given))
    for usual, *variables in _USUAL:
        _refuse_dotenv(variables, given)
        first = next(filter(None, map(given.get, variables)), usual)
        for variable in variables:
            program.environment[variable] = _address(
                gateway, variable, given.get(variable) or first
            )
    for variable in filter(given.get, _ONLY_IF_SET):
        program.environment[variable] = _address(gateway, variable, given[variable])
    if any(name.lower().endswith("_proxy") for name in given):
        direct = given.get("no_proxy") or given.get("NO_PROXY")
        for variable in ("no_proxy", "NO_PROXY"):
            program.environment[variable] = ",".join(filter(None, (direct, "127.0.0.1")))
    adapt = {"codex": _adapt_codex, "pi": _adapt_pi}.get(Path(command[0]).stem)
    if adapt:
        adapt(gateway, program)
    return program


def _address(gateway: PrivateGateway, setting: str, base_url: Any, **options: Any) -> str:
    try:
        return gateway.address_for(str(base_url).strip(), **options)
    except InvalidInput:
        raise InvalidInput(f"{setting} must be an http:// or https:// URL") from None


def _refuse_dotenv(variables: Sequence[str], given: Mapping[str, str]) -> None:
    """Our variable would win over the file's, and the program's key go to the wrong provider."""
    with suppress(OSError):
        text = Path(".env").read_text("utf-8-sig", errors="replace")
        found = re.search(rf"(?m)^\s*(?:export\s+)?({'|'.join(variables)})\s*=[ \t]*[^\s#]", text)
        if found and not given.get(found[1]):
            raise InvalidInput(
                f".env sets {found[1]}; set that in the environment too, so that turnlog knows "
                "where the calls should go"
            )


def _adapt_codex(gateway: PrivateGateway, program: Program) -> None:
    """It takes its address from its own settings, and not from the environment."""
    arguments, environment = program.arguments, program.environment
    settings = _codex_settings(program)
    name = settings.get("model_provider", "openai")
    custom = f"model_providers.{name}"
    if name == "openai" and "--oss" not in arguments:
        own = settings.get("openai_base_url")
        options = {"signed_in": "" if own else _CHATGPT, "with_secret": False}
        changes = {
            "openai_base_url": _address(gateway, "openai_base_url", own or _OPENAI, **options)
        }
        environment["OPENAI_PROJECT"] = gateway.secret + environment.get("OPENAI_PROJECT", "")
    elif own := settings.get(f"{custom}.base_url"):
        changes = {
            f"{custom}.base_url": _address(gateway, f"{custom}.base_url", own, with_secret=False),
            f"{custom}.env_http_headers.{SECRET_HEADER}": "TURNLOG_RUN_SECRET",
        }
        environment["TURNLOG_RUN_SECRET"] = gateway.secret
    else:
        return
    pairs = {**changes, "features.enable_request_compression": False}
    end = arguments.index("--") if "--" in arguments else len(arguments)
    arguments[end:end] = [
        word for key, value in pairs.items() for word in ("-c", f"{key}={json.dumps(value)}")
    ]


def _codex_settings(program: Program) -> dict[str, Any]:
    """By dotted name: those of its files, of its profile, and of its command line."""
    home = Path(program.environment.get("CODEX_HOME") or Path.home() / ".codex")
    words = [
        w for word in program.arguments for w in re.sub(r"^(--\w+)=", r"\1\0", word).split("\0")
    ]
    flags = list(pairwise(words))
    given: dict[str, Any] = {}
    for key, _, value in (
        word.partition("=") for flag, word in flags if flag in ("-c", "--config")
    ):
        try:
            given |= _dotted(tomllib.loads(f"{key}={value}"))
        except tomllib.TOMLDecodeError:  # Codex takes such a value as text
            given[key.strip()] = value.strip()
    settings = _read_toml(Path("/etc/codex/config.toml")) | _read_toml(home / "config.toml")
    named = (word for flag, word in flags if flag in ("-p", "--profile"))
    if profile := next(named, given.get("profile") or settings.get("profile")):
        prefix = f"profiles.{profile}."
        settings |= {k.removeprefix(prefix): v for k, v in settings.items() if k.startswith(prefix)}
        settings |= _read_toml(home / f"{profile}.config.toml")
    return settings | given


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        return _dotted(tomllib.loads(file.read_text("utf-8-sig"))) if file.exists() else {}
    except ValueError as error:
        raise InvalidInput(f"{file} is not valid TOML: {error}") from None


def _dotted(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in table.items():
        found |= (
            _dotted(value, f"{prefix}{name}.")
            if isinstance(value, dict)
            else {prefix + name: value}
        )
    return found


def _adapt_pi(gateway: PrivateGateway, program: Program) -> None:
    """It has each provider's address built in, and lets an extension change that."""
    home = Path(program.environment.get("PI_CODING_AGENT_DIR") or Path.home() / ".pi" / "agent")
    addresses, file = {"openai": _OPENAI, "anthropic": _ANTHROPIC}, home / "models.json"
    try:
        own = json.loads(file.read_bytes()).get("providers", {}) if file.exists() else {}
        addresses |= {name: found["baseUrl"] for name, found in own.items() if "baseUrl" in found}
    except (ValueError, AttributeError, TypeError):
        raise InvalidInput(
            f"{file} must be plain JSON, for turnlog to read its addresses"
        ) from None
    ours = {name: _address(gateway, f"{name}'s baseUrl", url) for name, url in addresses.items()}
    program.environment["TURNLOG_RUN_ADDRESSES"] = json.dumps(ours)
    program.arguments[1:1] = ["--extension", str(_PI_EXTENSION)]
