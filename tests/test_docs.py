"""The manual's examples run, and it names everything that there is."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import turnlog
from turnlog.adapters.settings import KEYS
from turnlog.engine.model.events import EVENT_TYPES

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: page.read_text("utf-8") for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))
}


def blocks(text, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


@pytest.mark.parametrize(
    "page", sorted(name for name, text in PAGES.items() if blocks(text, "python"))
)
def test_a_pages_python_runs(page, provider):
    provider.strict = page != "gateway.md"  # whose requests are the SDKs' own
    Path("page.py").write_text("\n".join(blocks(PAGES[page], "python")), "utf-8")
    fake = {
        "OPENAI_BASE_URL": provider.url,
        "OPENAI_API_KEY": "test-key",
        "ANTHROPIC_BASE_URL": provider.url.removesuffix("/v1"),
        "ANTHROPIC_API_KEY": "test-key",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
    }
    done = subprocess.run(
        [sys.executable, "page.py"],
        env=os.environ | fake,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr


def test_the_settings_example_loads():
    Path("settings.yml").write_text(blocks(PAGES["settings.md"], "yaml")[0], "utf-8")
    assert turnlog.load_settings("settings.yml").policy.max_tokens == 8_000


def test_the_sql_examples_run_on_the_demos_store(cli):
    from tests.talk import sql

    cli("demo", "--keep", "demo.db")
    cli("rebuild", "--db", "demo.db")
    assert all(sql("demo.db", query) for query in blocks(PAGES["projections.md"], "sql"))


def test_every_command_setting_event_and_public_name_is_documented(cli):
    commands = re.findall(r"(?m)^  (\w+) ", cli("--help").out.partition("Commands:")[2])
    assert len(commands) > 20
    assert [name for name in commands if not re.search(rf"`{name}[ `]", PAGES["cli.md"])] == []
    settings = (*KEYS, *turnlog.Policy.model_fields)
    assert [name for name in settings if f"`{name}`" not in PAGES["settings.md"]] == []
    assert [name for name in EVENT_TYPES if f"`{name}`" not in PAGES["projections.md"]] == []
    manual = "\n".join(PAGES.values())
    assert [
        name for name in turnlog.__all__ if not (getattr(turnlog, name) and name in manual)
    ] == []


def test_every_link_leads_to_a_file():
    for name, text in PAGES.items():
        folder = ROOT if (ROOT / name).exists() else ROOT / "docs"
        links = re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
        assert [link for link in links if not (folder / link).exists()] == []


def test_the_events_can_be_the_first_thing_imported():
    program = "from turnlog import events; events.MessageAdded"
    assert subprocess.call([sys.executable, "-c", program]) == 0
