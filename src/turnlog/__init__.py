"""turnlog: an event-sourced conversation engine that can prove what the model saw.

    with turnlog.open("chat.db", model="openai:NAME") as log:
        chat = log.conversation("order-42")
        print(chat.ask("Where is my parcel?").text)
        print(chat.audit().body)

`__init__.pyi` lists the public names. Each is imported when it is first used, so that a program
pays only for what it needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
