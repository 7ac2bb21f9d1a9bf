"""The command line. It parses, calls the public API, and prints."""

import gc
import os
import sys
import warnings
from importlib import import_module

_COMMAND_MODULES = (
    *("run", "talk", "read", "explain", "change"),
    *("operate", "transfer", "serve", "bench"),
)


def main() -> None:
    gc.set_threshold(20_000)  # imports make many objects and no garbage
    from turnlog.adapters.cli.app import app
    from turnlog.adapters.cli.output import complain
    from turnlog.engine.model.errors import TurnlogError

    for name in _COMMAND_MODULES:
        import_module(f"turnlog.adapters.cli.{name}")
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
    try:
        try:
            app(prog_name="turnlog")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # as in `turnlog show ID | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (TurnlogError, OSError) as error:
        complain(str(error))
        sys.exit(1)
