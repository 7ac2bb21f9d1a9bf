"""Running the app on a socket, with uvicorn."""

import errno
import gc
import ipaddress
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp

from turnlog import InvalidInput

_USUAL_PORTS = range(8765, 8785)
_BACKLOG = 2_048
_SECONDS_TO_SHUT_DOWN = 10
_BYTES_WORTH_REUSING = 8 * 2**20
_OBJECTS_BETWEEN_COLLECTIONS = 10_000


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def listen(host: str, port: int | None) -> socket.socket:
    """On `port` or, with None, on the first of the usual ports that is free."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in _USUAL_PORTS if port is None else [port]:
        try:
            listener = socket.create_server((host, candidate), family=family, backlog=_BACKLOG)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise InvalidInput(f"cannot listen on {host}: {error.strerror}") from None
        else:
            # Connections inherit this. Without it, a small chunk can wait 40 ms for an ACK.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener
    raise InvalidInput(f"port {candidate} is in use; choose another with --port")


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = "localhost"
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve_on(listener: socket.socket, app: FastAPI) -> None:
    """Returns after Ctrl-C or SIGTERM, once the running turns are closed."""
    if threading.current_thread() is threading.main_thread():
        # uvicorn raises the signal again when it is done, and the caller has a log to close.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        _server(app).run([listener])


@contextmanager
def serving_beside(listener: socket.socket, app: ASGIApp) -> Iterator[None]:
    """Serve on another thread for as long as the block runs."""
    server = _server(app, seconds_to_shut_down=1)
    thread = threading.Thread(target=server.run, args=([listener],), name="turnlog-server")
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def _server(app: ASGIApp, seconds_to_shut_down: int = _SECONDS_TO_SHUT_DOWN) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        log_level="error",  # it would warn of each WebSocket that the gateway refuses
        access_log=False,  # an address may hold a search, or a conversation's name
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=seconds_to_shut_down,
    )
    # A full collection stalls every stream. Make them rare, and leave out what was imported.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # glibc maps fresh pages for any block larger than it has yet freed, as each growing request
    # is. Freeing a large one now saves a fifth of the gateway's time.
    bytes(_BYTES_WORTH_REUSING)
    return uvicorn.Server(config)
