"""The canonical checkpoint that every layout is read into and written from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from weightport.model import names
from weightport.model.architecture import Architecture, architecture_of
from weightport.model.conventions import ALL_FIELDS, INPUT_FIELDS, Conventions
from weightport.model.errors import Unrepresentable
from weightport.model.family import Stated
from weightport.model.modules import Affine, BatchNorm, GroupNorm, LayerNorm, Module, Norm, tensors_of
from weightport.model.tensors import Tensor


@dataclass(frozen=True)
class Checkpoint:
    """
    Attributes:
        modules: by canonical name, in the order in which they compute.
        class_names: of the head's object classes; empty when unknown.
        stated: what a config or a stamp says of the architecture, for what shapes cannot tell.
        arguments: what names it in a suggested command: its file, and the flags that it was read with.
        seen_images: those that `finetune` has trained it on, as `seen_images` marks them.
        threshold: the score from which its detections are best believed, if one was chosen.
        is_repaired: `repair` measured its norm statistics, so they fit whatever it was told.
    """

    modules: Mapping[str, Module]
    conventions: Conventions = field(default_factory=Conventions)
    class_names: tuple[str, ...] = ()
    keypoint_names: tuple[str, ...] = ()
    stated: Stated = ()
    arguments: str = "CKPT"
    seen_images: frozenset[bytes] = field(default=frozenset(), repr=False)
    threshold: float | None = None
    is_repaired: bool = False

    def __post_init__(self) -> None:
        ordered = {name: self.modules[name] for name in self.architecture.in_order(self.modules)}
        object.__setattr__(self, "modules", ordered)
        object.__setattr__(self, "conventions", self.architecture.settled(self.conventions))

    @cached_property
    def architecture(self) -> Architecture:
        return architecture_of(
            self.modules, (("neck.dilation", self.conventions.res5_dilation), *self.stated)
        )

    @property
    def first_conv(self) -> str:
        slot = self.architecture.slot_with(takes_pixels=True)
        assert slot is not None
        return slot.name

    @property
    def has_folded_norms(self) -> bool:
        """Whether the body's norms only scale and shift, so that training statistics would undo them."""
        norm = self.modules.get(f"{self.first_conv}.norm")
        return isinstance(norm, Affine) or (isinstance(norm, BatchNorm) and norm.has_placeholder_statistics)

    def relevant_conventions(self) -> tuple[str, ...]:
        """Those that change what this network computes."""
        kinds = {type(module) for module in self.modules.values()}
        relevant = set(INPUT_FIELDS).union(
            *(p.conventions(self.conventions) for p in self.architecture.parts)
        )
        relevant |= {"norm_eps"} if kinds & {BatchNorm, GroupNorm} else set()
        relevant |= {"norm_groups"} if GroupNorm in kinds else set()
        relevant |= {"layer_norm_eps"} if LayerNorm in kinds else set()
        relevant |= {"tile"} if self.conventions.tile and self.architecture.head else set()
        relevant |= {"intensity_range"} if any(self.conventions.intensity_range) else set()
        return tuple(name for name in ALL_FIELDS if name in relevant)

    def norm_of(self, component: str) -> str:
        """As configs see it: "group", "layer", "batch" (folded ones too), or "" for none."""
        kinds = {
            {"groupnorm": "group", "channelnorm": "layer"}.get(module.kind, "batch")
            for name, module in self.modules.items()
            if isinstance(module, Norm) and names.component_of(name) == component
        }
        if len(kinds) > 1:
            raise Unrepresentable(f"it builds one kind of norm in the {component}, and this mixes two")
        return kinds.pop() if kinds else ""

    def box_weights_of(self, name: str) -> tuple[float, ...]:
        """The four by which that layer's box deltas are divided."""
        layers = [s.name for s in self.architecture.slots.values() if s.takes_box_weights]
        return self.conventions.box_weights[4 * layers.index(name) :][:4]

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

    def without(self, *components: str) -> "Checkpoint":
        return self.only(*(component for component in names.COMPONENTS if component not in components))

    def only(self, *components: str) -> "Checkpoint":
        kept = {name: m for name, m in self.modules.items() if names.component_of(name) in components}
        rows = {slot.rows for name, slot in self.architecture.slots.items() if name in kept}
        return replace(
            self,
            modules=kept,
            class_names=self.class_names if "class" in rows else (),
            keypoint_names=self.keypoint_names if "keypoint" in rows else (),
            threshold=self.threshold if "class" in rows else None,
        )
