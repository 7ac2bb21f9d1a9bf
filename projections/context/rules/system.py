"""The one system message: the conversation's prompt, the global prompt, and loaded skills."""

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.model import events as e
from turnlog.engine.request.text import Text, cited_prompt


def system_text(
    conversation: ConversationAt, guidance: e.TurnGuided | None, own_prompt: bool
) -> Text:
    state, policy = conversation.state, conversation.policy
    own = Text()
    if guidance and guidance.system is not None:
        own = Text.cite(guidance.seq, "system", guidance.system)
    elif own_prompt and state.prompt:
        own = cited_prompt(conversation)
    if not (policy.global_system_prompt or state.skills):
        return own
    shared = Text.cite(state.policy, "policy.global_system_prompt", policy.global_system_prompt)
    orders = {"append": [own, shared], "prepend": [shared, own], "replace": [shared or own]}
    skills = [
        Text.cite(seq, "instructions", conversation.event(seq, e.SkillLoaded).instructions)
        for seq in state.skills
        if policy.reload_skills or seq >= state.floor
    ]
    return Text.join("\n\n", [*orders[policy.global_prompt_mode], *skills])
