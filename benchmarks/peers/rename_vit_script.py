"""The throwaway script for a ViT: transformers' names to timm's, with qkv joined. Arguments: IN OUT."""

import sys

import torch
from safetensors.torch import load_file, save_file

RENAMES = {
    "vit.embeddings.position_embeddings": "pos_embed",
    "vit.embeddings.patch_embeddings.projection": "patch_embed.proj",
    "vit.embeddings.": "",
    "vit.encoder.layer": "blocks",
    "vit.layernorm": "norm",
    "attention.attention.query": "attn.qkv",
    "attention.output.dense": "attn.proj",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "classifier": "head",
}

state, renamed = load_file(sys.argv[1]), {}
for key in (key for key in state if ".key." not in key and ".value." not in key):
    name, parts = key, dict.fromkeys(key.replace("query", part) for part in ("query", "key", "value"))
    for old, new in RENAMES.items():
        name = name.replace(old, new)
    renamed[name] = torch.cat([state[part] for part in parts]) if len(parts) > 1 else state[key]
save_file(renamed, sys.argv[2])
