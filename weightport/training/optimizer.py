"""AdamW or SGD as a recipe sets it up, with a state that is plain tensors."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

from weightport.detector.backbone import Backbone
from weightport.model import names
from weightport.model.architecture import Architecture
from weightport.training.body_settings import block_names
from weightport.training.settings import Settings

# The size of a ResNet's weights after ordinary SGD training, which is what usual rates were found on.
USUAL_WEIGHT_RMS = 0.02


class Optimizer:
    """Steps the detector's trainable parameters.

    Adam moves each weight by about the rate, whatever its size. But under a frozen norm, the size of a filter
    is an accident of its history: timm's are ten times torchvision's, and dead ones are near 0 under a norm
    that magnifies them a hundredfold. So with `Recipe.body_lr`, Adam only proposes a move for the filters of
    the body, and each takes it in proportion to the size that it started with.
    """

    def __init__(self, detector: Backbone, settings: Settings) -> None:
        recipe = settings.method
        self.parameters = {name: p for name, p in detector.named_parameters() if p.requires_grad}
        self._shares: dict[str, Tensor] = {}
        if recipe.body_lr is not None and settings.body_lr is None:
            for name, weight in self.parameters.items():
                if weight.ndim == 4 and names.component_of(name) == "backbone":
                    rms = weight.detach().square().mean((1, 2, 3), keepdim=True).sqrt()
                    # A layer that starts at zero, as deformable offsets do, has no size yet.
                    if not rms.any():
                        rms += USUAL_WEIGHT_RMS
                    self._shares[name] = recipe.body_lr * rms / USUAL_WEIGHT_RMS
        # What torch's optimizer changes: the weight itself, or the move proposed for it.
        self._stepped: dict[str, Tensor] = {
            name: torch.zeros_like(p) if name in self._shares else p for name, p in self.parameters.items()
        }
        self.param_groups = [{"params": list(self.parameters.values())}]  # where GradScaler finds gradients
        self._inner = _torch_optimizer(self._stepped, detector.architecture, settings)

    def gradients(self) -> list[Tensor]:
        return [p.grad for p in self.parameters.values() if p.grad is not None]

    def zero_grad(self) -> None:
        for tensor in (*self.parameters.values(), *self._stepped.values()):
            tensor.grad = None

    @torch.no_grad()
    def step(self, lr: float) -> None:
        for group in self._inner.param_groups:
            group["lr"] = lr * group["share"]
        for name in self._shares:
            self._stepped[name].grad = self.parameters[name].grad
        self._inner.step()
        for name, share in self._shares.items():
            self.parameters[name].addcmul_(self._stepped[name], share)
        if self._shares:
            torch._foreach_zero_([self._stepped[name] for name in self._shares])

    def state(self) -> dict[str, Tensor]:
        state = {f"{name}:share": share for name, share in self._shares.items()}
        for name, tensor in self._stepped.items():
            state |= {f"{name}:{key}": value for key, value in self._inner.state.get(tensor, {}).items()}
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        name_of = {id(tensor): name for name, tensor in self._stepped.items()}
        in_groups = [tensor for group in self._inner.param_groups for tensor in group["params"]]
        numbers = {name_of[id(tensor)]: number for number, tensor in enumerate(in_groups)}
        inner: dict[int, dict[str, Tensor]] = {}
        for path, value in state.items():
            name, _, key = path.partition(":")
            if key == "share":
                self._shares[name].copy_(value)
                continue
            if value.ndim:  # fused kernels need a state that is laid out in memory as its weight is
                value = torch.empty_like(self._stepped[name]).copy_(value)
            inner.setdefault(numbers[name], {})[key] = value
        self._inner.load_state_dict(self._inner.state_dict() | {"state": inner})


def _rate_shares(architecture: Architecture, settings: Settings) -> dict[str, float]:
    """Each body module's share of the rate. What stands between two blocks goes with the one before it."""
    shares, later, block = {}, len(block_names(architecture)), ""
    for slot in architecture.body.slots():
        if slot.block not in ("", block):
            later, block = later - 1, slot.block
        shares[slot.name] = (settings.body_lr or 1) * settings.layer_decay ** max(later, 0)
    return shares


def _torch_optimizer(
    tensors: Mapping[str, Tensor], architecture: Architecture, settings: Settings
) -> torch.optim.Optimizer:
    recipe, shares = settings.method, _rate_shares(architecture, settings)
    alike: dict[tuple[bool, float], list[Tensor]] = defaultdict(list)
    for name, tensor in tensors.items():
        module, _, field = name.rpartition(".")
        # Decay would pull norms, tokens, positions and layer scales towards 0, where they do nothing.
        is_layer = architecture.slots[module].kind in ("conv", "deconv", "linear")
        decays = is_layer and (recipe.optimizer == "sgd" or field == "weight")
        alike[decays, shares.get(module, 1)].append(tensor)
    groups = [
        {"params": members, "weight_decay": recipe.weight_decay * decays, "share": share}
        for (decays, share), members in alike.items()
    ]
    fused = next(iter(tensors.values())).device.type in ("cpu", "cuda")
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, fused=fused)
    # Adam's usual memory of 1000 steps would let the first, large gradients damp the whole of a short run.
    return torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=fused)
