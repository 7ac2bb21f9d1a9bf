"""Each program in examples/ runs, against the scripted provider."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(provider):
    def run_example(name, *arguments, input=""):
        model = {"TURNLOG_MODEL": "openai:test", "OPENAI_BASE_URL": provider.url}
        command = [sys.executable, EXAMPLES / f"{name}.py", *arguments]
        return subprocess.check_output(
            command, input=input, env=os.environ | model, text=True, timeout=60
        )

    return run_example


def test_the_support_bot_cites_and_quotes(run, provider):
    assert "[source: Returns]\nReply 1." in run("support_bot")
    assert "in 5 days" in provider.last_text and "[assistant]: Reply 1." in provider.last_text


def test_the_interview_coach_assesses_and_takes_questions(run, provider):
    Path("resume.txt").write_text("Five years of Python.")
    Path("job.txt").write_text("Data engineer\nSpark and SQL.")
    provider.will(
        json.dumps(
            {"match": 60, "strengths": ["Python"], "gaps": ["Spark"], "likely_questions": []}
        )
    )
    out = run("interview_coach", "resume.txt", "job.txt", input="How do I learn it?\n")
    assert '"match": 60' in out and out.endswith("Reply 2.\n")
    assert provider.last_text.count("Five years of Python.") == 1


def test_the_tutor_handles_intents_moderates_and_teaches_by_subject(run, provider):
    out = run("tutor")
    assert "That makes 144." in out and "[rejected]" in out and "[/homework]" in out
    maths, chinese = (body["messages"][0]["content"] for body in provider.requests)
    assert "one hint" in maths and "逐句讲解" in chinese


def test_the_group_bot_shares_a_context_and_answers_commands(run, provider):
    out = run("group_bot", input="ann: Hello\nbob: Hi\nbob: #ai status\n")
    assert "4 messages in 2 rounds" in out
    assert all(part in provider.last_text for part in ("book club", "[ann]: Hello", "[bob]: Hi"))
