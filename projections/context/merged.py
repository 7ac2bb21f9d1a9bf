"""Blocks that are made of others."""

from __future__ import annotations

from collections.abc import Sequence

from turnlog.engine.request.blocks import Block, merge_text
from turnlog.engine.request.text import Text
from turnlog.projections.context.entry import Entry


class Merged(Block):
    """A `run` of blocks with the same role, as one turn."""

    def __init__(self, run: list[Block], usual: Sequence[Block] | None) -> None:
        content = merge_text([item for block in run for item in block.body()[0]])
        calls = [call._replace(position=None) for block in run for call in block.body()[1]]
        super().__init__(run[0].role, content, calls, usual, run[0].message)
        self.run = run

    @classmethod
    def for_one_request(cls, run: list[Block]) -> Merged:
        usual = [original for block in run for original in block.originals]
        return cls(run, usual if len(usual) == 1 else ())


def with_texts(block: Block, texts: Sequence[Text]) -> Block:
    """For one request: the block, with these before its own content."""
    return Block(block.role, [*texts, *block.body()[0]], (), block.originals, block.message)


def before_question(blocks: list[Block], question: Entry, text: Text) -> list[Block]:
    """The blocks, with a text just before the question, which may be merged with others."""
    for n in reversed(range(len(blocks))):
        block = blocks[n]
        run = block.run if isinstance(block, Merged) else [block]
        if any(part.message is question.message for part in run):
            run = [with_texts(p, [text]) if p.message is question.message else p for p in run]
            changed = Merged.for_one_request(run) if len(run) > 1 else run[0]
            return [*blocks[:n], changed, *blocks[n + 1 :]]
    raise AssertionError("a context always has its question")
