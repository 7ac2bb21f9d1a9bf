import pytest

from tests.gateway.apps import APPS
from tests.gateway.gateway import KEY, Gateway


@pytest.fixture
def serve(opened, path, provider):
    """Starts a gateway to the scripted provider. Other options go to `turnlog.open`."""
    provider.strict = False
    started = []

    def start(where=path, use_policy=False, **options):
        log = opened(where, **{"model": provider.model(key=KEY), **options})
        started.append(Gateway(log, use_policy))
        return started[-1]

    yield start
    for gateway in started:
        gateway.close()


@pytest.fixture(params=APPS, ids=lambda kind: kind.__name__)
def kind(request):
    return request.param


@pytest.fixture(params=["gateway", "in process"])
def connect(request, serve, opened, provider):
    """Makes an app of some kind, whose calls are recorded in `app.log`."""

    def connect_app(kind, conversation=None, **options):
        if request.param == "gateway":
            gateway = serve(model=provider.model(kind.model, key=KEY))
            named = {"X-Conversation-Id": conversation} if conversation else {}
            app = kind(gateway.url, default_headers=named, **options)
            app.log = gateway.log
        else:
            provider.strict, log = False, opened()
            recording = log.http_client(conversation=conversation)
            app = kind(provider.url, key=KEY, http_client=recording, **options)
            app.log = log
        return app

    return connect_app


@pytest.fixture
def gateway(serve):
    return serve()
