"""What a request did with an earlier message. These words are part of the stored format."""

from typing import Literal

Fate = Literal[
    # It is in the request, whole or in part.
    "verbatim",
    "pinned",
    "clipped",
    "without_attachments",
    "quoted",
    "recalled",
    "kept",
    "latest",
    # Something else stands for it.
    "summarized",
    "stubbed",
    "changed_by_client",
    "held_by_provider",
    "compacted_by_provider",
    # It is left out.
    "truncated",
    "outside_window",
    "cleared",
    "history_off",
    "tools_off",
    "other_member",
    "unpaired",
    "withheld",
    "not_resent",
    "not_needed",
]
