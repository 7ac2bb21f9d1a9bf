"""A real llama.cpp server on loopback, with a small chat model. It prints its URL when ready.

    python scripts/run.py setup local-model
    .venv/bin/python tests/local_model.py

The first run downloads the model (272 MB) and converts it to llama.cpp's format.
"""

import json
import signal
import socket
from pathlib import Path

import gguf
import numpy as np
import xllamacpp
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT_TOKENS = 2048
CONVERTED = Path.home() / ".cache/turnlog-tests/smollm2.gguf"
SETTINGS = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "block_count": "num_hidden_layers",
    "feed_forward_length": "intermediate_size",
    "head_count": "num_attention_heads",
    "head_count_kv": "num_key_value_heads",
    "vocab_size": "vocab_size",
    "rope_freq_base": "rope_theta",
    "layer_norm_rms_eps": "rms_norm_eps",
    "bos_token_id": "bos_token_id",
    "eos_token_id": "eos_token_id",
}


def describe(writer, folder, config):
    for theirs, name in SETTINGS.items():
        getattr(writer, f"add_{theirs}")(config[name])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    control = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    kinds = {True: gguf.TokenType.CONTROL, False: gguf.TokenType.NORMAL}
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_add_bos_token(False)
    writer.add_token_list(tokens)
    writer.add_token_types([kinds[token in control] for token in tokens])
    writer.add_token_merges([" ".join(pair) if isinstance(pair, list) else pair for pair in merges])
    template = json.loads((folder / "tokenizer_config.json").read_bytes())["chat_template"]
    writer.add_chat_template(template)


def tensors(folder, config):
    """From safetensors' bfloat16, which is the upper half of a float32."""
    data = (folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    index = json.loads(data[8:start])
    index.pop("__metadata__", None)
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, entry in index.items():
        first, end = (start + offset for offset in entry["data_offsets"])
        halves = np.frombuffer(data[first:end], "<u2").astype("<u4")
        tensor = (halves << 16).view("<f4").reshape(entry["shape"])
        if heads := rotated.get(name.split(".")[-2]):  # llama.cpp pairs up the rotary halves
            tensor = tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2)
        yield name, tensor.reshape(entry["shape"])


def convert():
    folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
    config = json.loads((folder / "config.json").read_bytes())
    CONVERTED.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(unfinished := CONVERTED.with_suffix(".partial"), "llama")
    describe(writer, folder, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in tensors(folder, config):
        kind = gguf.GGMLQuantizationType["Q8_0" if tensor.ndim > 1 else "F32"]
        theirs = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(theirs, gguf.quants.quantize(tensor, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.rename(CONVERTED)


def main():
    if not CONVERTED.exists():
        convert()
    settings = xllamacpp.CommonParams()
    with socket.create_server(("127.0.0.1", 0)) as free:
        settings.port = free.getsockname()[1]
    settings.model.path, settings.n_ctx, settings.n_parallel = str(CONVERTED), CONTEXT_TOKENS, 1
    settings.cpuparams.n_threads = settings.cpuparams_batch.n_threads = 1
    server = xllamacpp.Server(settings)
    print(f"{server.listening_address}/v1", flush=True)
    signal.pause()


if __name__ == "__main__":
    main()
