"""An interview coach: a JSON assessment of a résumé against a job, then follow-up questions.

TURNLOG_MODEL=openai:NAME python examples/interview_coach.py RESUME.txt JOB.txt
"""

import os
import sys
from pathlib import Path

from pydantic import BaseModel, Field

import turnlog


class Assessment(BaseModel):
    match: int = Field(ge=0, le=100, description="How well the résumé fits the job")
    strengths: list[str]
    gaps: list[str]
    likely_questions: list[str]


resume, job = (Path(file).read_text("utf-8-sig") for file in sys.argv[1:3])

with turnlog.open("coach.db", model=os.environ["TURNLOG_MODEL"]) as log:
    chat = log.conversation(
        system="You are a candid interview coach.",
        metadata={"position": job.strip().partition("\n")[0]},
    )
    reply = chat.ask(
        f"Assess my fit.\n\nThe job:\n{job}\n\nMy résumé:\n{resume}", schema=Assessment
    )
    print(Assessment(**reply.data).model_dump_json(indent=2))

    chat.pin(chat.history()[0].seq)  # however long the coaching runs, both documents stay in view
    print("Ask a follow-up question; Ctrl-D leaves.")
    for line in sys.stdin:
        if line.strip():
            print(chat.ask(line.strip()).text)
