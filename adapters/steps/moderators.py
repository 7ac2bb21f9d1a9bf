"""Moderators that are ready to use."""

import re
import unicodedata
from collections.abc import Iterable

import orjson

from turnlog.adapters.providers.models import ChatModel, in_format
from turnlog.adapters.providers.names import find_model
from turnlog.adapters.wire.chat_completions.sent import CHAT_COMPLETIONS
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.failures import ProviderError
from turnlog.engine.model.messages import Verdict

_SPACED_LETTER = r"[^\W_\u0e00-\u0eff\u2e80-\ud7ff]"
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2064\ufe00-\ufe0f\ufeff]")


class WordListModerator:
    """Blocks words and phrases, in any case or width.

    In scripts with spaces only whole words match. In others, spaces inside a word do not hide it.
    """

    context = 1  # enough to tell where a word starts

    def __init__(self, words: Iterable[str]) -> None:
        if isinstance(words, str):
            raise InvalidInput("give the moderator a list of words, not one string")
        folded = sorted({" ".join(_fold(word).split()) for word in words} - {""})
        spaced = "|".join(_pattern(word) for word in folded if _is_spaced(word[0]))
        others = "|".join(_pattern(word) for word in folded if not _is_spaced(word[0]))
        # One test for the start of a word, and not one for each word in the list.
        self._pattern = re.compile(
            f"(?<!{_SPACED_LETTER})(?:{spaced or '(?!)'})|{others or '(?!)'}"
        )
        self.holdback = max(map(len, folded), default=0)

    async def __call__(self, text: str) -> Verdict:
        match = self._pattern.search(_fold(text))
        return Verdict(True, f"the listed word {match[0]!r}") if match else Verdict(False)


def _fold(text: str) -> str:
    return _INVISIBLE.sub("", unicodedata.normalize("NFKC", text)).casefold()


def _is_spaced(character: str) -> bool:
    return re.match(_SPACED_LETTER, character) is not None


def _pattern(word: str) -> str:
    body = "".join(
        r"\s+" if c == " " else re.escape(c) + ("" if c.isascii() or _is_spaced(c) else r"\s*")
        for c in word
    ).removesuffix(r"\s*")
    return body + (f"(?!{_SPACED_LETTER})" if _is_spaced(word[-1]) else "")


class EndpointModerator:
    """Asks an OpenAI-compatible `/moderations` endpoint, every `batch` characters of a reply."""

    holdback = 48

    def __init__(
        self,
        model: str = "openai:omni-moderation-latest",
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        batch: int = 200,
    ) -> None:
        found = in_format(find_model(model, base_url=base_url, api_key=api_key), CHAT_COMPLETIONS)
        if not isinstance(found, ChatModel):
            raise InvalidInput(f"{model} has no OpenAI-compatible moderation endpoint")
        self._model, self.batch = found, batch

    async def __call__(self, text: str) -> Verdict:
        body = orjson.dumps({"model": self._model.model, "input": text})
        results = (await self._model.endpoint.post_json("/moderations", body))["results"]
        if not results:
            raise ProviderError("the moderation endpoint gave no verdict")
        flagged = [result for result in results if result["flagged"]]
        reasons = (name for r in flagged for name, hit in r.get("categories", {}).items() if hit)
        return Verdict(bool(flagged), ", ".join(reasons))
