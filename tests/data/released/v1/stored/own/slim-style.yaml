# ResNet-17, written by weightport.
{}

# weightport: {"version": 1, "layout": "slim-style", "conventions": {"order": "RGB", "range": 255, "mean": [127.5, 127.5, 127.5], "std": [127.5, 127.5, 127.5], "stride_in": "1x1", "padding": "symmetric", "norm_eps": 0.001, "norm_groups": 32, "norm": "batch"}, "assumed": ["padding", "norm_eps", "norm_groups"], "blocks": [2, 1, 1, 1], "sha256": "8db3de6ff84415b98ab4f8b6114cbae931198213f303171e15e8940ba0ed1b16"}
