"""From a Hub snapshot to a GGUF file, for three small architectures. llama.cpp's own script needs PyTorch."""

import json

import gguf
import numpy
from gguf.utility import SafetensorsLocal

# GPT-2 was not trained to chat, and goes on with plain text.
_PLAIN_TEMPLATE = "{% for message in messages %}Q: {{ message['content'] }}\n{% endfor %}A: The answer is"


def convert(snapshot, target, template=True):
    config = json.loads((snapshot / "config.json").read_text())
    writer = gguf.GGUFWriter(target, config["model_type"])
    describe = {"llama": _llama, "gpt2": _gpt2, "bert": _bert}[config["model_type"]]
    tensors = describe(writer, config, snapshot, _tensors(snapshot))
    layers = config.get("num_hidden_layers") or config["n_layer"]
    writer.add_block_count(layers)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config["model_type"].upper()], layers)
    for theirs, tensor in tensors.items():
        name = names.get_name(theirs, try_suffixes=(".weight", ".bias"))
        exact = tensor.ndim == 1 or name.startswith(("position_embd", "token_types"))
        writer.add_tensor(name, numpy.ascontiguousarray(tensor, numpy.float32 if exact else numpy.float16))
    if not template:
        del writer.kv_data[0]["tokenizer.chat_template"]
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(snapshot):
    with SafetensorsLocal(snapshot / "model.safetensors") as found:
        kinds = gguf.GGMLQuantizationType.__members__
        return {
            name: gguf.dequantize(tensor.mmap_bytes(), kinds[tensor.dtype]).reshape(tensor.shape)
            for name, tensor in found.items()
            if tensor.dtype != "I64"
        }


def _llama(writer, config, snapshot, tensors):
    _sizes(writer, config)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    _byte_pairs(writer, config, snapshot, "smollm")
    writer.add_chat_template(json.loads((snapshot / "tokenizer_config.json").read_text())["chat_template"])
    half = config["hidden_size"] // config["num_attention_heads"] // 2

    def interleaved(tensor):
        return tensor.reshape(-1, 2, half, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)

    rotated = ("q_proj.weight", "k_proj.weight")
    return {name: interleaved(each) if name.endswith(rotated) else each for name, each in tensors.items()}


def _gpt2(writer, config, snapshot, tensors):
    writer.add_context_length(config["n_ctx"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    _byte_pairs(writer, config, snapshot, "gpt-2")
    writer.add_chat_template(_PLAIN_TEMPLATE)
    return {
        name: tensor.T if ".c_" in name else tensor
        for name, tensor in tensors.items()
        if not name.endswith(".attn.bias")
    }


def _bert(writer, config, snapshot, tensors):
    ranks = "classifier.weight" in tensors
    _sizes(writer, config)
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.RANK if ranks else gguf.PoolingType.MEAN)
    writer.add_tokenizer_model("bert")
    writer.add_token_type_count(config["type_vocab_size"])
    # llama.cpp marks the start of a word, where WordPiece marks its other pieces.
    _tokens(writer, snapshot, lambda piece: piece[2:] if piece.startswith("##") else "\u2581" + piece)
    renamed = {name.removeprefix("bert."): tensor for name, tensor in tensors.items()}
    if ranks:
        for part in ("weight", "bias"):
            renamed[f"classifier.dense.{part}"] = renamed[f"pooler.dense.{part}"]
            renamed[f"classifier.out_proj.{part}"] = renamed.pop(f"classifier.{part}")
    return {name: tensor for name, tensor in renamed.items() if not name.startswith("pooler")}


def _sizes(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])


def _byte_pairs(writer, config, snapshot, splitter):
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    merges = _tokens(writer, snapshot, str)["merges"]
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _tokens(writer, snapshot, spelt):
    tokenizer = json.loads((snapshot / "tokenizer.json").read_text())
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    kinds = gguf.TokenType
    writer.add_token_list([token if token in special else spelt(token) for token in tokens])
    writer.add_token_types([kinds.CONTROL if token in special else kinds.NORMAL for token in tokens])
    return tokenizer["model"]
