from contextlib import ExitStack

import pytest

from tests.server.serving import TOKEN, Client, Process, in_thread
from turnlog.adapters.server import create_app, user_token


@pytest.fixture
def closing(opened, provider):
    """Closes servers and clients before the logs and the provider that they use."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def connect(closing):
    return lambda url, token=TOKEN: closing.enter_context(Client(url, token))


@pytest.fixture
def serve(opened, provider, closing, connect, path):
    """Starts a server, and returns the operator's client. Options are those of `turnlog.open`."""

    def start(where=path, app=None, **options):
        log = opened(where, **{"model": provider.model(), "retries": 0, **options})
        url = closing.enter_context(in_thread(create_app(log, token=TOKEN, **app or {})))
        client = connect(url)
        client.log = log
        return client

    return start


@pytest.fixture
def operator(serve):
    return serve()


@pytest.fixture
def as_user(connect):
    """A user's client for the same server as the operator's."""
    return lambda operator, user: connect(operator.url, user_token(user, token=TOKEN))


@pytest.fixture
def spawn(closing, provider, path):
    """Starts a Python process with the test's store and provider: `turnlog serve`, unless told."""

    def start(*arguments, **environment):
        settings = {
            "TURNLOG_DB": path,
            "TURNLOG_TOKEN": TOKEN,
            "TURNLOG_MODEL": "openai:test",
            "OPENAI_BASE_URL": provider.url,
            "OPENAI_API_KEY": "sk-the-providers-key",
        }
        arguments = arguments or ("-m", "turnlog", "serve", "--port", "0")
        process = Process(*arguments, **{**settings, **environment})
        closing.callback(process.close)
        return process

    return start
