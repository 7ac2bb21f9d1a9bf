"""Exact token counters, for `count_tokens=`. Each needs its extra."""

from turnlog.engine.model.tokens import Counter


def tiktoken_counter(encoding: str = "o200k_base") -> Counter:
    """tiktoken downloads the encoding on first use."""
    import tiktoken

    encode = tiktoken.get_encoding(encoding).encode_ordinary
    return lambda text: len(encode(text))


def tokenizer_counter(file: str) -> Counter:
    """From a model's `tokenizer.json`."""
    from tokenizers import Tokenizer

    encode = Tokenizer.from_file(str(file)).compile().encode
    return lambda text: len(encode(text, add_special_tokens=False, padding=None, truncation=None))
