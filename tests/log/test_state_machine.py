"""Random commands, against a model that is only lists."""

import shutil
import tempfile
from dataclasses import dataclass, field

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import turnlog
from tests import strict
from tests.talk import seen, small_talk, sql
from turnlog.adapters.wire.chat_completions.request import ChatFormat
from turnlog.engine.request.ports import Completion, Model

NAMES = st.sampled_from(["a", "b", "c"])
PICK = st.integers(0, 10_000)
POLICIES = st.builds(
    turnlog.Policy,
    max_tokens=st.sampled_from([400, 1_000]),
    strategy=st.sampled_from(["auto", "truncate", "sliding"]),
)


class Echo(ChatFormat, Model):
    async def send(self, body, emit, silence=None):
        await emit("text", "An answer.")
        return Completion([turnlog.TextPart(text="An answer.")])


@dataclass
class Plain:
    messages: list = field(default_factory=list)
    title: str | None = None
    system: str = ""
    cleared: int = 0
    gone: set = field(default_factory=set)
    bodies: dict = field(default_factory=dict)
    ended: bool = False


class Commands(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.mkdtemp()
        self.path = f"{self.folder}/log.db"
        self.log = turnlog.open(self.path)
        self.plain, self.activity, self.count = {}, [], 0

    def teardown(self):
        assert self.log.verify().problems == []
        self.log.close()
        shutil.rmtree(self.folder)

    def chat(self, name):
        if name not in self.plain or self.plain[name].ended:
            if name in self.activity:
                self.activity[self.activity.index(name)] = None
            self.plain[name] = Plain()
            self.log.create(name, policy=turnlog.Policy(max_tokens=400))
        return self.log.conversation(name), self.plain[name]

    def fresh(self):
        self.count += 1
        return f"Remark r{self.count}x."

    def said(self, name, *messages):
        self.plain[name].messages += [(m.seq, m.role, m.text) for m in messages]
        self.activity = [name, *(other for other in self.activity if other != name)]

    def withdraw(self, plain, first, end=None):
        plain.gone |= {text for _, _, text in plain.messages[first:end] if "Remark" in text}
        del plain.messages[first:end]

    @rule(name=NAMES, role=st.sampled_from(["user", "assistant"]))
    def add(self, name, role):
        self.said(name, self.chat(name)[0].add(role, self.fresh()))

    @rule(name=NAMES, count=st.sampled_from([2, 20, 70]))
    def extend(self, name, count):
        self.said(name, *self.chat(name)[0].extend(small_talk(count)))

    @rule(name=NAMES)
    def prepare(self, name):
        chat, plain = self.chat(name)
        request = chat.prepare(self.fresh())
        plain.bodies[request.n] = request.body
        self.said(name, *chat.history(1))

    @rule(name=NAMES)
    def ask_and_regenerate(self, name):
        chat, plain = self.chat(name)
        chat.ask(self.fresh(), model=Echo("test", "echo"))
        self.said(name, *chat.history(2))
        plain.messages.pop()
        self.said(name, chat.regenerate(model=Echo("test", "echo")))

    @rule(name=NAMES, pick=PICK, command=st.sampled_from(["retract", "edit", "pin"]))
    def change_a_message(self, name, pick, command):
        chat, plain = self.chat(name)
        if plain.messages:
            seq = plain.messages[n := pick % len(plain.messages)][0]
            if command == "retract":
                chat.retract(seq)
                self.withdraw(plain, n, n + 1)
            elif command == "edit":
                self.withdraw(plain, n)
                self.said(name, chat.edit(seq, self.fresh()))
            elif len(chat.pins) < 2:
                chat.pin(seq)

    @rule(name=NAMES, other=NAMES)
    def fork(self, name, other):
        chat, plain = self.chat(name)
        if other not in self.plain:
            self.said(name, chat.add("user", self.fresh()))
            chat.fork(id=other)
            copied = (list(plain.messages), None, plain.system, plain.cleared)
            self.plain[other] = Plain(*copied, set(plain.gone), dict(plain.bodies))
            self.said(other)

    @rule(name=NAMES, policy=POLICIES)
    def configure(self, name, policy):
        chat, plain = self.chat(name)
        plain.system, plain.title = f"Prompt {self.count}", f"Title {self.count}"
        chat.configure(system=plain.system, policy=policy)
        chat.rename(plain.title)

    @rule(name=NAMES)
    def clear(self, name):
        chat, plain = self.chat(name)
        chat.clear()
        plain.cleared = chat.seq

    @rule(name=NAMES, delete=st.booleans())
    def close(self, name, delete):
        chat, plain = self.chat(name)
        chat.delete() if delete else chat.end()
        plain.ended = True
        if delete:
            del self.plain[name]
            self.activity = [other for other in self.activity if other != name]

    def everything(self):
        chats = [self.log.find(name) for name in sorted(self.plain)]
        contexts = [chat.context("And the garden?") for chat in chats]
        seen_now = [(c.messages, c.tokens) for c in contexts]
        return self.log.sessions(), self.log.search("garden", None), self.log.usage(), seen_now

    @precondition(lambda self: self.plain)
    @rule(how=st.sampled_from(["reopen", "without snapshots", "rebuild"]))
    def start_again(self, how):
        live = self.everything()
        self.log.close()
        if how == "without snapshots":
            sql(self.path, "DELETE FROM snapshots")
        self.log = turnlog.open(self.path)
        if how == "rebuild":
            self.log.rebuild()
        assert self.everything() == live
        for name, plain in self.plain.items():
            assert {n: self.log.find(name).audit(n).body for n in plain.bodies} == plain.bodies

    @invariant()
    def agrees_with_the_lists(self):
        for name, plain in self.plain.items():
            chat = self.log.find(name)
            assert [(m.seq, m.role, m.text) for m in chat.history()] == plain.messages
            assert [m.seq for m in chat.history(3)] == [m[0] for m in plain.messages[-3:]]
            opening = next((text for _, role, text in plain.messages if role == "user"), "Untitled")
            assert (chat.title, chat.system) == (plain.title or opening[:20], plain.system)
            context = chat.context("A remark?")
            strict.chat(context.messages)
            assert context.tokens <= chat.policy.max_tokens
            cleared = {
                text for seq, _, text in plain.messages if seq < plain.cleared and "Remark" in text
            }
            assert not [text for text in plain.gone | cleared if text in seen(context)]
        listed = [(s.id, s.messages) for s in self.log.sessions() if "~" not in s.id]
        counts = [(name, len(self.plain[name].messages)) for name in self.activity if name]
        assert listed == [(name, count) for name, count in counts if count]


TestCommands = Commands.TestCase
TestCommands.settings = settings(max_examples=40, stateful_step_count=30)
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
