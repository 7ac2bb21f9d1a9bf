import pytest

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


@pytest.fixture
def gateway(serve):
    return serve()
