import os
import re

import pytest
import schemathesis
from hypothesis import given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance

from tests.server.serving import TOKEN

EXAMPLES = int(os.environ.get("TURNLOG_FUZZ_EXAMPLES", 4))


def test_the_docs_list_every_route_and_load_nothing_from_elsewhere(operator, connect):
    reader = connect(operator.url, None)
    page = reader.get(f"{operator.url}/docs").text
    assert all(path in page for path in reader.get(f"{operator.url}/openapi.json").json()["paths"])
    assert "<script" not in page and "style=" not in page
    for address in re.findall(r'(?:href|src)="([^#"]+)"', page):
        assert "//" not in address and reader.get(f"{operator.url}/{address}").is_success


@pytest.mark.filterwarnings("ignore::hypothesis.errors.HypothesisWarning")
def test_generated_requests_get_no_5xx_and_responses_match_the_document(serve, provider, request):
    fuzzed_store = os.environ.get("TURNLOG_FUZZ_STORE", "path")  # or postgres_url
    operator = serve(request.getfixturevalue(fuzzed_store))
    provider.strict = False
    schema = schemathesis.openapi.from_url(f"{operator.url}/openapi.json")
    for operation in schema.include(path_regex="^/api").get_all_operations():
        for mode in schemathesis.GenerationMode:
            _fuzz(operator, operation.ok(), mode)


def _fuzz(operator, operation, mode):
    chat = operator.log.conversation()
    reply = chat.ask("Hello")
    real = {"id": chat.id, "seq": reply.seq, "turn": reply.turn, "n": 1}

    @settings(max_examples=EXAMPLES)
    @given(case=operation.as_strategy(generation_mode=mode))
    def check(case):
        # Generated ids name nothing, so each case is sent again to a conversation that exists.
        generated = dict(case.path_parameters or {})
        variants = [generated]
        if generated:
            variants += [{**generated, "id": chat.id}, {name: real[name] for name in generated}]
        for case.path_parameters in variants:
            case.call_and_validate(
                headers={"Authorization": f"Bearer {TOKEN}"},
                checks=[not_a_server_error, response_schema_conformance],
            )

    if mode.is_positive or operation.body or operation.query or operation.path_parameters:
        check()
