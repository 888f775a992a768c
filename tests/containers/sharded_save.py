"""Run under torchrun: save tensors sharded across the ranks, and beside them the whole ones."""

import sys

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

mesh = init_device_mesh("cpu", (2,))
torch.manual_seed(0)
shapes = {"rows": (5, 3), "columns": (2, 7, 2), "one": (1,), "copied": (4,)}
whole = {name: torch.randn(shape) for name, shape in shapes.items()}
places = {"rows": Shard(0), "columns": Shard(1), "one": Shard(0), "copied": Replicate()}
state = {"model": {name: distribute_tensor(whole[name], mesh, [places[name]]) for name in whole}}
dcp.save(state, checkpoint_id=f"{sys.argv[1]}/together")
dcp.save(state, checkpoint_id=f"{sys.argv[1]}/apart", use_collectives=False)
if mesh.get_rank() == 0:
    torch.save(whole, f"{sys.argv[1]}/whole.pth")
torch.distributed.destroy_process_group()
