"""The application object, and the settings that every command takes."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

import typer

import turnlog

if TYPE_CHECKING:
    from turnlog.adapters.settings import Settings

DEFAULT_STORE = "turnlog.db"

Id = Annotated[str, typer.Argument(metavar="ID", help="The conversation.")]
Seq = Annotated[int, typer.Argument(metavar="SEQ", help="A message, as `show` numbers it.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int | None, typer.Option(min=0, help="At most this many.")]
User = Annotated[str | None, typer.Option(help="Only this user's.")]
System = Annotated[str | None, typer.Option(help="The system prompt.")]
Owner = Annotated[str | None, typer.Option(help="The user it belongs to.")]
Timeout = Annotated[
    float | None,
    typer.Option(help="Seconds that a turn may take. Without it, 5 minutes of silence or an hour."),
]
Db = Annotated[str | None, typer.Option(help="A file or postgresql:// URL [TURNLOG_DB].")]
Model = Annotated[str | None, typer.Option(help="PROVIDER:NAME [TURNLOG_MODEL].")]
Config = Annotated[str | None, typer.Option(help="A YAML settings file [TURNLOG_CONFIG].")]

app = typer.Typer(
    help="An event-sourced conversation engine that can prove what the model saw.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # rich's help takes longer to import than most commands take to run
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
_SHARED = {"db": Db, "model": Model, "config": Config}
_before_the_command: dict[str, str | None] = {}


class Env:
    """Settings from flags, then the environment, then the file."""

    def __init__(self, flags: dict[str, str | None], closing: ExitStack) -> None:
        self._flags, self._closing = flags, closing

    def flag(self, name: str) -> str | None:
        return self._flags.get(name) or _before_the_command.get(name)

    def given(self, name: str) -> str | None:
        return self.flag(name) or os.environ.get(f"TURNLOG_{name.upper()}") or None

    @cached_property
    def settings(self) -> Settings | None:
        file = self.given("config")
        return turnlog.load_settings(file) if file else None

    @property
    def db(self) -> str:
        return self.given("db") or (self.settings and self.settings.db) or DEFAULT_STORE

    @property
    def model(self) -> str | None:
        return self.given("model") or (self.settings.model if self.settings else None)

    @property
    def embeddings(self) -> str | None:
        return self.given("embeddings") or (self.settings.embeddings if self.settings else None)

    def open(self, create: bool = False, with_model: bool = False, **options: Any) -> turnlog.Log:
        """The log, which closes when the command ends."""
        policy = self.settings.policy if self.settings else None
        model = self.model if with_model else None
        if with_model:
            options["embeddings"] = self.embeddings
        log = turnlog.open(self.db, policy=policy, model=model, create=create, **options)
        return self._closing.enter_context(log)

    def has_store(self) -> bool:
        return "://" in self.db or os.path.exists(os.path.expanduser(self.db))

    def find(self, id: str, deleted: bool = False) -> turnlog.Conversation:
        return self.open().find(id, deleted=deleted)


def command(
    name: str | None = None, **options: Any
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register a function of an `Env` and its own arguments. It gains the shared options."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        _, *own = inspect.signature(function, eval_str=True).parameters.values()
        shared = [
            inspect.Parameter(flag, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for flag, kind in _SHARED.items()
            if flag not in (parameter.name for parameter in own)
        ]

        def run(**arguments: Any) -> None:
            flags = {parameter.name: arguments.pop(parameter.name) for parameter in shared}
            with ExitStack() as closing:
                function(Env(flags, closing), **arguments)

        run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in (*own, *shared)}
        app.command(name or function.__name__, help=function.__doc__, **options)(run)
        return function

    return register


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"turnlog {version('turnlog')}")
        raise typer.Exit


@app.callback()
def _shared_options(
    db: Db = None,
    model: Model = None,
    config: Config = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    _before_the_command.update(db=db, model=model, config=config)
