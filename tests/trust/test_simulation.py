"""Seeded runs of several processes that talk, fork, purge and restore at once.

`TURNLOG_SIMULATIONS=50` makes a long run of it. A failure's test id is its seed.
"""

import multiprocessing
import os
import random
import re
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import pytest

from tests.provider import calls, says
from tests.trust import simulated
from tests.trust.canary import holds
from tests.trust.restoring import restore

SEEDS = int(os.environ.get("TURNLOG_SIMULATIONS", "2"))
ROUNDS = 6
ACTIONS = ("ask", "ask", "prepare", "rename", "retract", "delete", "fill", "fork")
CANARIES = re.compile(r"zq7[a-z]{8}")


def echoing(body):
    """A model that spreads what it is told: into a tool call, and then into its reply."""
    last = body["messages"][-1]
    if last["role"] == "tool":
        return says(f"I used {body['messages'][-2]['tool_calls'][0]['function']['arguments']}")
    card = CANARIES.findall(str(last["content"]))
    return calls(("pay", {"card": card[-1]})) if card else says("Noted.")


class Simulation:
    def __init__(self, seed, store, provider, processes):
        self.rng, self.store, self.provider = random.Random(seed), store, provider
        self.processes = processes
        self.owners = {f"c{n}": f"user{n % 2}" for n in range(4)}
        self.backups = []  # each with the purges made since
        self.count = 0

    def new_name(self):
        self.count += 1
        return f"n{self.count}"

    def any_process(self, *command, **options):
        return self.rng.choice(self.processes).submit(*command, **options).result(120)

    def act(self, process, id, action, text):
        owner = self.owners[id]
        if action == "fork":
            self.owners[text := self.new_name()] = owner
        return process.submit(simulated.act, id, owner, action, text)

    def round(self):
        rng = self.rng
        canary = "zq7" + "".join(rng.choices("bcdfghjkmnpqrtvwxz", k=8))
        id = rng.choice(list(self.owners))
        by = rng.choice([{"matching": canary}] * 3 + [{"user": self.owners[id]}])
        for action in ("ask", *rng.choices(ACTIONS, k=5)):
            if rng.random() < 0.1:
                self.any_process(simulated.call, "backup", backup := f"{self.new_name()}.backup")
                self.backups.append((backup, []))
            self.act(rng.choice(self.processes), id, action, f"My card is {canary}").result(120)
        self.purge(canary, by, id)
        if self.backups and rng.random() < 0.4:
            self.restore()
            self.purge(canary, {"matching": canary}, id)

    def restore(self):
        """As the manual says, with the purges made since the backup run again."""
        backup, purges = self.rng.choice(self.backups)
        restore(self.store, backup)
        for by in purges:
            self.any_process(simulated.call, "purge", **by)

    def purge(self, canary, by, id):
        purging, *others = self.rng.sample(self.processes, len(self.processes))
        running = [purging.submit(simulated.call, "purge", **by)]
        if "matching" in by:  # a conversation that a user starts meanwhile is not theirs to purge
            for other in others * 2:
                running.append(self.act(other, id, self.rng.choice(["fork", "prepare"]), "Hello"))
        responses = [each.result(120) for each in running]
        for _, purges in self.backups:
            purges.append(by)

        self.provider.received.clear()
        assert not holds(self.store, canary)
        responses += [p.submit(simulated.everything_shown).result(120) for p in self.processes]
        assert canary not in repr(responses) + repr(self.provider.received)
        assert self.any_process(simulated.call, "verify").problems == []


@pytest.mark.parametrize("seed", range(SEEDS))
def test_after_every_purge_its_canary_is_nowhere(store, provider, seed):
    provider.answer = echoing
    with ExitStack() as stack:
        start = (multiprocessing.get_context("spawn"), simulated.start, (store, provider.url))
        processes = [stack.enter_context(ProcessPoolExecutor(1, *start)) for _ in range(3)]
        simulation = Simulation(seed, store, provider, processes)
        for _ in range(ROUNDS):
            simulation.round()
