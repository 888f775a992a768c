"""Networks for text and other sequences."""

from typing import Any

import numpy as np
import torch
import transformers as hf
from torch import nn

from benchmarks.pairs.pair import Pair
from benchmarks.pairs.ports import KERAS_LEAVES, by_rules, qkv
from benchmarks.pairs.sides import Keras, Torch, hidden, keras, logits

WIDTH, HIDDEN, HEADS, DEPTH, WORDS = 32, 80, 4, 12, 100
_SIZES = {"hidden_size": WIDTH, "num_attention_heads": HEADS, "num_hidden_layers": DEPTH, "vocab_size": WORDS}
_BERT = {**_SIZES, "intermediate_size": HIDDEN}
_LLAMA = {**_BERT, "num_key_value_heads": 2, "rms_norm_eps": 1e-5, "pad_token_id": 0}
_LAYER = {
    "d_model": WIDTH,
    "nhead": HEADS,
    "dim_feedforward": HIDDEN,
    "activation": "gelu",
    "batch_first": True,
}


def _tokens() -> torch.Tensor:
    return torch.randint(3, WORDS, (4, 9))


def _vectors() -> torch.Tensor:
    return torch.randn(4, 9, WIDTH)


def _torch_encoder(eps: float) -> Torch:
    return Torch(
        "torch.nn",
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(**_LAYER, layer_norm_eps=eps), DEPTH),
    )


def _keras_encoder() -> Any:
    keras().backend.clear_session()
    layers = keras().layers
    x = inputs = keras().Input((9, WIDTH))
    for _ in range(DEPTH):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(x, x))
        inner = layers.Dense(HIDDEN, "gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(WIDTH)(inner))
    return keras().Model(inputs, x)


def _block(counter: str | None) -> tuple[int, int]:
    """Of a kind of layer that each block has twice: the block, and 1 or 2."""
    block, second = divmod(int(counter or 0), 2)
    return block, second + 1


def _from_einsum(key: str, values: np.ndarray) -> np.ndarray:
    if key.endswith("bias"):
        return values.ravel()
    return (values.reshape(WIDTH, WIDTH) if values.ndim == 3 else values).T


def _bart_layers() -> nn.Module:
    sizes = {"decoder_layers": 6, "decoder_attention_heads": HEADS, "decoder_ffn_dim": HIDDEN}
    return hf.BartModel(
        hf.BartConfig(d_model=WIDTH, encoder_layers=0, vocab_size=WORDS, **sizes)
    ).decoder.layers


def _run_bart(layers: Any, x: torch.Tensor) -> torch.Tensor:
    memory, mask = x.flip(1), nn.Transformer.generate_square_subsequent_mask(x.shape[1])
    for layer in layers:
        x = layer(x, attention_mask=mask[None, None], encoder_hidden_states=memory)
    return x


def _run_decoder(model: Any, x: torch.Tensor) -> torch.Tensor:
    return model(x, x.flip(1), tgt_mask=nn.Transformer.generate_square_subsequent_mask(x.shape[1]))


PAIRS = [
    Pair(
        "BERT's encoder",
        Torch("transformers", lambda: hf.BertModel(hf.BertConfig(**_BERT)).encoder, hidden, "safetensors"),
        _torch_encoder(1e-12),
        by_rules(
            ("^layer", "layers"),
            qkv("attention.self.(query|key|value).", "self_attn.in_proj_"),
            ("attention.output.dense", "self_attn.out_proj"),
            ("attention.output.LayerNorm", "norm1"),
            ("intermediate.dense", "linear1"),
            ("output.dense", "linear2"),
            ("output.LayerNorm", "norm2"),
        ),
        _vectors,
    ),
    Pair(
        "Transformer encoder",
        Keras(_keras_encoder, "h5"),
        _torch_encoder(1e-3),
        by_rules(
            (r"^multi_head_attention(?:_(\d+))?", lambda m: f"layers.{m[1] or 0}.self_attn"),
            (r"^dense(?:_(\d+))?", lambda m: "layers.{}.linear{}".format(*_block(m[1]))),
            (r"^layer_normalization(?:_(\d+))?", lambda m: "layers.{}.norm{}".format(*_block(m[1]))),
            *KERAS_LEAVES,
            qkv("/(query|key|value).", ".in_proj_"),
            ("/attention_output", ".out_proj"),
            change=_from_einsum,
        ),
        _vectors,
    ),
    Pair(
        "GPT-2 as CLIP's text tower",
        Torch(
            "transformers",
            lambda: hf.GPT2Model(hf.GPT2Config(**_SIZES, n_positions=77, n_inner=HIDDEN)),
            hidden,
            "safetensors",
        ),
        Torch(
            "transformers",
            lambda: hf.CLIPTextModel(hf.CLIPTextConfig(**_BERT, hidden_act="gelu_new")),
            hidden,
        ),
        by_rules(
            ("wte", "embeddings.token_embedding"),
            ("wpe", "embeddings.position_embedding"),
            ("^h", "encoder.layers"),
            ("ln_f", "final_layer_norm"),
            ("ln_", "layer_norm"),
            ("attn.c_attn", "self_attn.<q,k,v>_proj"),
            ("attn.c_proj", "self_attn.out_proj"),
            ("c_fc", "fc1"),
            ("c_proj", "fc2"),
            change=lambda key, values: values.T if ".c_" in key else values,
        ),
        _tokens,
    ),
    Pair(
        "Llama as Phi-3",
        Torch("transformers", lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**_LLAMA)), logits, "safetensors"),
        Torch("transformers", lambda: hf.Phi3ForCausalLM(hf.Phi3Config(**_LLAMA)), logits),
        by_rules(
            qkv(r"\b([qkv])_proj", "qkv_proj"),
            (r"\b(gate|up)_proj", lambda m: f"gate_up_proj#{int(m[1] == 'up')}"),
        ),
        _tokens,
    ),
    Pair(
        "XLM as DistilBERT",
        Torch("transformers", lambda: hf.XLMModel(hf.XLMConfig(**_SIZES)), hidden),
        Torch(
            "transformers",
            lambda: hf.DistilBertModel(hf.DistilBertConfig(**_SIZES, hidden_dim=4 * WIDTH)),
            hidden,
            "safetensors",
        ),
        by_rules(
            ("^embeddings", "embeddings.word_embeddings"),
            ("^position_embeddings", "embeddings.position_embeddings"),
            ("layer_norm_emb", "embeddings.LayerNorm"),
            (r"attentions.(\d+)", r"transformer.layer.\1.attention"),
            (r"ffns.(\d+)", r"transformer.layer.\1.ffn"),
            (r"layer_norm1.(\d+)", r"transformer.layer.\1.sa_layer_norm"),
            (r"layer_norm2.(\d+)", r"transformer.layer.\1.output_layer_norm"),
        ),
        _tokens,
    ),
    Pair(
        "BART's decoder layers",
        Torch("transformers", _bart_layers, _run_bart, "safetensors"),
        Torch(
            "torch.nn", lambda: nn.TransformerDecoder(nn.TransformerDecoderLayer(**_LAYER), 6), _run_decoder
        ),
        by_rules(
            ("^", "layers."),
            ("self_attn_layer_norm", "norm1"),
            ("encoder_attn_layer_norm", "norm2"),
            ("final_layer_norm", "norm3"),
            ("encoder_attn", "multihead_attn"),
            qkv(r"\b([qkv])_proj.", "in_proj_"),
            ("fc", "linear"),
        ),
        _vectors,
        held_out=True,
    ),
    Pair(
        "BERT as SqueezeBERT",
        Torch("transformers", lambda: hf.BertModel(hf.BertConfig(**_BERT)), lambda m, x: m(x).pooler_output),
        Torch(
            "transformers",
            lambda: hf.SqueezeBertModel(
                hf.SqueezeBertConfig(
                    **_BERT,
                    embedding_size=WIDTH,
                    **{f"{part}_groups": 1 for part in ("q", "k", "v", "intermediate", "output")},
                )
            ),
            lambda model, x: model(x).pooler_output,
            "safetensors",
        ),
        by_rules(
            ("encoder.layer", "encoder.layers"),
            ("attention.self", "attention"),
            ("attention.output", "post_attention"),
            (r"(?<!pooler)\.dense", ".conv1d"),
            (r"(?<!embeddings)\.LayerNorm", ".layernorm"),
        ),
        _tokens,
        held_out=True,
    ),
]
