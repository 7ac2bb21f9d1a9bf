"""turnlog: an event-sourced conversation engine that can prove what the model saw.

    with turnlog.open("chat.db", model="openai:NAME") as log:
        chat = log.conversation("order-42")
        print(chat.ask("Where is my parcel?").text)
        print(chat.audit().body)

A name is imported when it is first used, so that a program pays only for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from turnlog.adapters.counters import tiktoken_counter, tokenizer_counter
    from turnlog.adapters.formats.transcript import BadRecord
    from turnlog.adapters.models import find_model
    from turnlog.adapters.moderators import EndpointModerator, WordListModerator
    from turnlog.adapters.settings import Settings, load_settings
    from turnlog.api.bot import Bot, BotReply
    from turnlog.api.conversation import Conversation
    from turnlog.api.log import Log, open
    from turnlog.api.replay import Replayed
    from turnlog.api.transfer import Imported
    from turnlog.engine import events
    from turnlog.engine.errors import (
        Conflict,
        ContextTooLong,
        ConversationClosed,
        DamagedEvent,
        InvalidInput,
        LimitExceeded,
        NoModel,
        NotFound,
        NotOwner,
        OverBudget,
        ProjectionFailed,
        ProviderError,
        Rejected,
        StoreError,
        TurnFailed,
        TurnlogError,
    )
    from turnlog.engine.events import Event, MessageAdded
    from turnlog.engine.log.verify import Report
    from turnlog.engine.parts import (
        Citation,
        FilePart,
        ImagePart,
        Opaque,
        Passage,
        Reasoning,
        TextPart,
        ToolCall,
        ToolResult,
        Usage,
    )
    from turnlog.engine.policy import Policy
    from turnlog.engine.purge.run import Purged
    from turnlog.engine.request.context import Context
    from turnlog.engine.request.record import Request
    from turnlog.engine.tokens import estimate
    from turnlog.engine.turn.ready_made import (
        ModelRecognizer,
        RuleRecognizer,
        read_record,
        search_record,
        suggest_follow_ups,
    )
    from turnlog.engine.turn.steps import Answer, Intent, Question, Verdict
    from turnlog.engine.turn.tools import Tool
    from turnlog.engine.turn.turn import Turn
    from turnlog.engine.turn.updates import Update
    from turnlog.projections.audit import Accounted, Audit
    from turnlog.projections.context.recall import Match, Scope
    from turnlog.projections.search import Hit, Hits
    from turnlog.projections.sessions import Session
    from turnlog.projections.views import Change, Table, View

_HOMES = {
    "adapters.counters": "tiktoken_counter tokenizer_counter",
    "adapters.models": "find_model",
    "adapters.moderators": "EndpointModerator WordListModerator",
    "adapters.settings": "Settings load_settings",
    "adapters.formats.transcript": "BadRecord",
    "api.transfer": "Imported",
    "api.bot": "Bot BotReply",
    "api.conversation": "Conversation",
    "api.log": "Log open",
    "api.replay": "Replayed",
    "engine": "events",
    "engine.errors": (
        "Conflict ContextTooLong ConversationClosed DamagedEvent InvalidInput LimitExceeded "
        "NoModel NotFound NotOwner OverBudget ProjectionFailed ProviderError StoreError "
        "Rejected TurnFailed TurnlogError"
    ),
    "engine.events": "Event MessageAdded",
    "engine.parts": (
        "Citation FilePart ImagePart Opaque Passage Reasoning TextPart ToolCall ToolResult Usage"
    ),
    "engine.policy": "Policy",
    "engine.request.context": "Context",
    "engine.request.record": "Request",
    "engine.tokens": "estimate",
    "engine.turn.ready_made": (
        "ModelRecognizer RuleRecognizer read_record search_record suggest_follow_ups"
    ),
    "engine.turn.steps": "Answer Intent Question Verdict",
    "engine.turn.tools": "Tool",
    "engine.turn.turn": "Turn",
    "engine.turn.updates": "Update",
    "engine.log.verify": "Report",
    "projections.audit": "Accounted Audit",
    "projections.context.recall": "Match Scope",
    "projections.search": "Hit Hits",
    "engine.purge.run": "Purged",
    "projections.sessions": "Session",
    "projections.views": "Change Table View",
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'turnlog' has no attribute {name!r}")
    home = import_module(f"turnlog.{_HOME_OF[name]}")
    globals()[name] = value = getattr(home, name, None) or import_module(f"{home.__name__}.{name}")
    return value


def __dir__() -> list[str]:
    return __all__


__all__ = [
    "Accounted",
    "Answer",
    "Audit",
    "BadRecord",
    "Bot",
    "BotReply",
    "Change",
    "Citation",
    "Conflict",
    "Context",
    "ContextTooLong",
    "Conversation",
    "ConversationClosed",
    "DamagedEvent",
    "EndpointModerator",
    "Event",
    "FilePart",
    "Hit",
    "Hits",
    "ImagePart",
    "Imported",
    "Intent",
    "InvalidInput",
    "LimitExceeded",
    "Log",
    "Match",
    "MessageAdded",
    "ModelRecognizer",
    "NoModel",
    "NotFound",
    "NotOwner",
    "Opaque",
    "OverBudget",
    "Passage",
    "Policy",
    "ProjectionFailed",
    "ProviderError",
    "Purged",
    "Question",
    "Reasoning",
    "Rejected",
    "Replayed",
    "Report",
    "Request",
    "RuleRecognizer",
    "Scope",
    "Session",
    "Settings",
    "StoreError",
    "Table",
    "TextPart",
    "Tool",
    "ToolCall",
    "ToolResult",
    "Turn",
    "TurnFailed",
    "TurnlogError",
    "Update",
    "Usage",
    "Verdict",
    "View",
    "WordListModerator",
    "estimate",
    "events",
    "find_model",
    "load_settings",
    "open",
    "read_record",
    "search_record",
    "suggest_follow_ups",
    "tiktoken_counter",
    "tokenizer_counter",
]
