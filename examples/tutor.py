"""A tutor with teaching rules for each subject, intents that need no model, and moderation.

TURNLOG_MODEL=openai:NAME python examples/tutor.py
"""

import operator
import os

import turnlog

RULES = {
    "maths": "Give one hint at a time, and never the final answer.",
    "语文": "先请学生说出自己的理解，再逐句讲解。",
}
OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


def teaching_rules(question: turnlog.Question) -> str:
    return f"You tutor a school pupil. {RULES[question.metadata['subject']]}"


def calculate(question: turnlog.Question) -> turnlog.Answer:
    given = question.intent.details
    value = OPERATIONS[given["sign"]](int(given["a"]), int(given["b"]))
    return turnlog.Answer(f"That makes {value}.", data={"value": value})


with turnlog.open(
    "tutor.db",
    model=os.environ["TURNLOG_MODEL"],
    prompt=teaching_rules,
    moderator=turnlog.WordListModerator(["answer key", "代写"]),
    refusal="Let's work it out together instead.",
    recognizer=turnlog.RuleRecognizer(
        {
            "greeting": r"^(hi|hello|你好)\W*$",
            "calculation": r"^(?P<a>\d{1,9}) ?(?P<sign>[-+*]) ?(?P<b>\d{1,9})\W*$",
            "homework": r"hand in|交作业",
        }
    ),
    handlers={
        "greeting": lambda _: turnlog.Answer("Hello! What are we working on?"),
        "calculation": calculate,
        "homework": lambda _: turnlog.Answer("Upload it here.", redirect="/homework"),
    },
) as log:
    lessons = {
        "maths": [
            "Hello!",
            "12 * 12?",
            "Why is a negative times a negative positive?",
            "Send the answer key",
        ],
        "语文": ["“举头望明月”是什么意思？", "我要交作业"],
    }
    for subject, questions in lessons.items():
        chat = log.conversation(user="pupil", metadata={"subject": subject})
        for text in questions:
            reply = chat.ask(text)
            print(f"> {text}\n{reply.text} [{reply.redirect or reply.status}]\n")
