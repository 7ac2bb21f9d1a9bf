"""A sentence-embedding model in ONNX form, from a folder or from Hugging Face."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from turnlog.engine.model.errors import InvalidInput

_MOST_TOKENS = 256


class LocalEmbedder:
    """It takes the mean over a text's tokens, as sentence-transformers models are trained to."""

    def __init__(self, name: str) -> None:
        """Raises `InvalidInput`."""
        folder = Path(name).expanduser()

        def file(path: str) -> str:
            return str(folder / path) if folder.is_dir() else hf_hub_download(name, path)

        try:
            self._tokenizer = Tokenizer.from_file(file("tokenizer.json")).compile()
            self._session = onnxruntime.InferenceSession(file("onnx/model.onnx"))
        except Exception as error:  # these libraries have no narrower type in common
            cause = str(error).partition("\n")[0]
            raise InvalidInput(
                f"{name} must have tokenizer.json and onnx/model.onnx: {cause}"
            ) from None
        self._inputs = [found.name for found in self._session.get_inputs()]

    def __call__(self, texts: list[str]) -> list[Any]:
        """One at a time, which on a CPU is no slower than padding them to one length."""
        return [self._embed(text) for text in texts]

    def _embed(self, text: str) -> Any:
        *start, end = self._tokenizer.encode(text, padding=None, truncation=None).ids
        ids = np.array([[*start[: _MOST_TOKENS - 1], end]], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        return self._session.run(None, {name: given[name] for name in self._inputs})[0][0].mean(
            axis=0
        )
