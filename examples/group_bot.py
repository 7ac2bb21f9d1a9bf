"""A group-chat bot, set up by group_bot.yml. Type lines such as `ann: hello` or `bob: #ai status`.

TURNLOG_MODEL=openai:NAME python examples/group_bot.py
"""

import os
import sys
from pathlib import Path

import turnlog

settings = turnlog.load_settings(Path(__file__).with_suffix(".yml"))

with turnlog.open(settings.db, policy=settings.policy, model=os.environ["TURNLOG_MODEL"]) as log:
    bot = turnlog.Bot(log, **settings.commands)
    for line in sys.stdin:
        user, _, text = line.partition(":")
        if text.strip():
            reply = bot.receive(text.strip(), user=user.strip(), group="book-club")
            print(*filter(None, (reply.text, reply.notice)), sep="\n")
