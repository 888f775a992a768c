"""The canonical checkpoint that every layout is read into and written from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from weightport.model import names
from weightport.model.architecture import Architecture
from weightport.model.conventions import ALL_FIELDS, BODY_FIELDS, Conventions
from weightport.model.modules import Affine, BatchNorm, GroupNorm, Module, tensors_of
from weightport.model.tensors import Tensor


@dataclass(frozen=True)
class Checkpoint:
    """
    Attributes:
        modules: by canonical name (see `names`), in the order in which they compute.
        class_names: of the box head's object classes; empty when unknown.
    """

    modules: Mapping[str, Module]
    conventions: Conventions = field(default_factory=Conventions)
    class_names: tuple[str, ...] = ()
    keypoint_names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        ordered = {name: self.modules[name] for name in sorted(self.modules, key=names.computing_order)}
        object.__setattr__(self, "modules", ordered)

    @cached_property
    def architecture(self) -> Architecture:
        return Architecture.of(self.modules)

    @property
    def first_conv(self) -> str:
        return "vgg1.0" if "vgg1.0" in self.modules else "stem"

    @property
    def has_folded_norms(self) -> bool:
        """Whether the body's norms only scale and shift, so that training statistics would undo them."""
        norm = self.modules.get(f"{self.first_conv}.norm")
        return isinstance(norm, Affine) or (isinstance(norm, BatchNorm) and norm.has_placeholder_statistics)

    def relevant_conventions(self) -> tuple[str, ...]:
        """Those that change what this network computes."""
        architecture = self.architecture
        kinds = {type(module) for module in self.modules.values()}
        matters = {
            "norm": False,
            "stride_in": architecture.block == "bottleneck",
            "padding": architecture.body != "vgg",
            "norm_eps": bool(kinds & {BatchNorm, GroupNorm}),
            "norm_groups": GroupNorm in kinds,
            "anchor_stride": architecture.neck == "fpn",
            "pooling_samples": self.conventions.pooling != "max",
            "head_order": any(
                names.is_norm(n) and names.component_of(n) in names.HEADS for n in self.modules
            ),
            "mask_pasting": "mask" in architecture.heads,
            "keypoint_upsampling": "keypoint" in architecture.heads,
        }
        candidates = ALL_FIELDS if architecture.neck else BODY_FIELDS
        return tuple(name for name in candidates if matters.get(name, True))

    def batch_norms(self) -> Iterator[tuple[str, BatchNorm]]:
        return ((name, module) for name, module in self.modules.items() if isinstance(module, BatchNorm))

    def tensors(self) -> Iterator[tuple[str, Tensor]]:
        """Every tensor, with the name of its module."""
        return ((name, t) for name, module in self.modules.items() for t in tensors_of(module).values())

    def key_of(self, name: str) -> str:
        """A module as the user knows it: the key of its weight in their file."""
        return self.modules[name].weight.key or name

    def with_modules(self, changed: Mapping[str, Module]) -> "Checkpoint":
        return replace(self, modules={**self.modules, **changed})

    def only(self, *components: str) -> "Checkpoint":
        kept = {name: m for name, m in self.modules.items() if names.component_of(name) in components}
        return replace(
            self,
            modules=kept,
            class_names=self.class_names if "box" in components else (),
            keypoint_names=self.keypoint_names if "keypoint" in components else (),
        )
