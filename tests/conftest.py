import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import turnlog
from tests.provider import Provider

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_SETTINGS = ("TURNLOG_DB", "TURNLOG_MODEL", "TURNLOG_CONFIG", "TURNLOG_TOKEN", "OLLAMA_HOST")
_PROVIDERS = ("OPENAI", "ANTHROPIC", "DEEPSEEK", "OLLAMA", "OPENROUTER", "GEMINI", "AZURE_OPENAI")


def needs(variable, what):
    """A variable's value. Without it the test is skipped, and says why."""
    return os.environ.get(variable) or pytest.skip(f"needs {what}: set {variable}")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("TURNLOG_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    """No test reads the developer's settings or keys, or writes into the checkout."""
    for name in (
        *_SETTINGS,
        *(f"{p}_{end}" for p in _PROVIDERS for end in ("API_KEY", "BASE_URL", "ENDPOINT")),
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent.parent))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def corpus():
    return Path(needs("TURNLOG_CORPUS", "the public data"))


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "chat.db")


@pytest.fixture
def postgres_url():
    """A schema of its own on the test server."""
    import psycopg

    server = needs("TURNLOG_TEST_POSTGRES", "a PostgreSQL server")
    schema = f"t{uuid.uuid4().hex}"
    yield f"{server}{'&' if '?' in server else '?'}schema={schema}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    """Where a log is, for a test that every store must pass."""
    return request.getfixturevalue("path" if request.param == "sqlite" else "postgres_url")


@pytest.fixture
def opened(path):
    """`turnlog.open`, on the test's SQLite file unless told otherwise. All close at the end."""
    logs = []

    def open_log(where=path, **options):
        logs.append(turnlog.open(where, **{"summarize_ahead_after": None, **options}))
        return logs[-1]

    yield open_log
    for log in logs:
        log.close()


@pytest.fixture
def log(opened):
    return opened()


@pytest.fixture
def any_log(opened, store):
    return opened(store)


@pytest.fixture
def provider():
    server = Provider()
    yield server
    server.close()
    assert server.refused == []


@pytest.fixture
def chat(opened, provider):
    """A conversation whose model is the scripted provider."""
    return opened(model=provider.model()).conversation("chat")


@pytest.fixture
def cli(path):
    """Runs the real command on the test's store. Keyword arguments are environment variables."""

    def run(*arguments, status=0, input=b"", **environment):
        done = subprocess.run(
            [sys.executable, "-m", "turnlog", *map(str, arguments)],
            input=input,
            capture_output=True,
            env={**os.environ, "TURNLOG_DB": path, **environment},
            timeout=120,
            check=False,
        )
        done.out, done.err = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == status, done.err
        assert "Traceback" not in done.err
        return done

    return run
