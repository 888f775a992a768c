# For load_state_dict. from_pretrained and save_pretrained use the published spelling: the table transformers.
version: 2
title: transformers 5, as its models' state_dict() names them
format: transformers-v5-pth
extends: transformers
container: {format: torch}
signs: ["config:transformers"]
