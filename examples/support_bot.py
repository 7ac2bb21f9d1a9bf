"""A support bot that answers from a help centre, cites it, and lets the customer quote a reply.

TURNLOG_MODEL=openai:NAME python examples/support_bot.py
"""

import os

import anyio

import turnlog

ARTICLES = [
    turnlog.Passage(id="returns", title="Returns", text="You can return an item within 30 days."),
    turnlog.Passage(id="refunds", title="Refunds", text="A refund reaches your card in 5 days."),
    turnlog.Passage(id="shipping", title="Shipping", text="Shipping is free above 50 euros."),
]


def help_centre(question: turnlog.Question) -> list[turnlog.Passage]:
    return [article for article in ARTICLES if article.id.rstrip("s") in question.text.lower()]


async def answer(chat: turnlog.Conversation, text: str, quote: int | None = None) -> int:
    print(f"> {text}")
    async with chat.send(text, quote=quote) as turn:
        async for update in turn:
            if update.type == "text":
                print(update.text, end="", flush=True)
            elif update.citation:
                print(f"[source: {update.citation.title}]")
    if turn.error:
        raise turn.error
    print("\n")
    return turn.reply.seq


async def main() -> None:
    model = os.environ["TURNLOG_MODEL"]
    async with turnlog.open("support.db", model=model, retriever=help_centre) as log:
        chat = await log.aconversation(system="Answer from the passages, in two sentences at most.")
        about_returns = await answer(chat, "Can I return my kettle?")
        await answer(chat, "What does shipping cost?")
        await answer(chat, "And after that, when is the refund?", quote=about_returns)
        print(f"See what the model saw: turnlog audit {chat.id} 3 --db support.db")


anyio.run(main)
