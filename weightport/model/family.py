"""What a body, a neck and a head each say about themselves. The families in `families/` fill this in.

A family is a frozen dataclass. Its fields are stored in canonical files and stamps, except those with
`compare=False`, which the shapes or the part before it always give again.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from weightport.model.conventions import Conventions
from weightport.model.shapes import Shapes
from weightport.model.slots import Feature, Kind, Slot

# What configs and stamps say of a network, as (field, value), the strongest statement first.
Stated = tuple[tuple[str, Any], ...]


class Name(NamedTuple):
    """A pattern of canonical names: {s} is a stage or level, {b} a block and {i} a position.

    Attributes:
        part: what to call it when a layout has no place for it.
        usual_norm: "group" if a norm after it is that wherever it has no statistics, whatever the body's are.
    """

    pattern: str
    kind: Kind
    s: range = range(2, 6)
    b: range = range(256)
    i: range = range(1, 65)
    part: str = ""
    usual_norm: str = ""


class Tail(NamedTuple):
    """The end of a body, which a single-level detector runs on each region.

    Attributes:
        side: of the pooled features that it takes.
        is_map: it gives a feature map, and not a vector.
    """

    width: int
    side: int
    is_map: bool


class Shift(NamedTuple):
    """What to add to a layer's biases, so that boxes stay where they were when their anchors move."""

    layer: str
    biases: Sequence[float]
    exact: bool = True


class Family(ABC):
    """
    Attributes:
        NAME: in tables and stamps.
        NAMES: all that its layers can be called. A convolution's norm is that plus `.norm` or `.prenorm`.
        TRAITS: the conditions that a table's `when:` may ask of it, besides its name.
        WORDS: for its name and the values of its aspects, in a refusal.
    """

    NAME: ClassVar[str]
    NAMES: ClassVar[tuple[Name, ...]] = ()
    TRAITS: ClassVar[tuple[str, ...]] = ()
    WORDS: ClassVar[Mapping[str, str]] = {}

    @abstractmethod
    def slots(self) -> Iterator[Slot]:
        """Every module of the whole part, in computing order."""

    def traits(self) -> set[str]:
        """Those of `TRAITS` that hold."""
        return set()

    def conventions(self, values: Conventions) -> set[str]:
        """The conventions that change what it computes, besides those of the input and the norms."""
        return set()

    def misfits(self, conventions: Conventions) -> Iterator[tuple[str, str, str]]:
        """Layers whose shape contradicts a convention, each with a clause that says how, and the remedy."""
        return iter(())


class Body(Family):
    """
    Attributes:
        TITLE: in messages.
        LANDMARKS: convolutions by which a file is searched for it. Several, so that a hole does not hide it.
        NECK: the name of the neck that a new detector on it gets.
        IN_DETECTORS: the adaptations, from `passes.adaptations`, that make a classifier's body a detector's.
        MAY_LOOK_RANDOM: some of its trained layers cannot be told from noise by their weights alone.
        KNOWN_STEM_OUTPUT: the usual size of its first layer's output is known, and shows a wrong input scale.
        BIASES_KEPT: globs of the convolutions whose bias every layout keeps, although a norm follows.
        ASPECTS: the attributes that a table's `accepts:` may limit, with their choices if they are few.
        blocks: per stage.
        in_channels: the bands of the images that it takes.
    """

    TITLE: ClassVar[str]
    LANDMARKS: ClassVar[tuple[str, ...]]
    NECK: ClassVar[str] = "fpn"
    IN_DETECTORS: ClassVar[tuple[str, ...]] = ()
    MAY_LOOK_RANDOM: ClassVar[bool] = False
    KNOWN_STEM_OUTPUT: ClassVar[bool] = True
    BIASES_KEPT: ClassVar[tuple[str, ...]] = ()
    ASPECTS: ClassVar[Mapping[str, tuple[str, ...] | None]] = {}
    blocks: tuple[int, ...]
    in_channels: int

    @classmethod
    @abstractmethod
    def infer(cls, shapes: Shapes, stated: Stated) -> Self | None:
        """None if the names are another family's."""

    @classmethod
    def declares(cls, name: str) -> Name | None:
        """For a family whose names are too many to list in `NAMES`."""
        return None

    @abstractmethod
    def features(self) -> tuple[Feature, ...]:
        """Each stage's output."""

    def assumed(self) -> dict[str, Any]:
        """The likeliest value of conventions whose default leaves them open, such as the head count."""
        return {}

    def unfoldable(self) -> str:
        """Why a change of the input cannot be folded into its first layer, if it cannot."""
        return ""

    def tail(self) -> Tail | None:
        """What follows the map of stride 16, up to the classifier."""
        return None

    def unsupported(self, shapes: Shapes) -> str:
        """What the body has, if its shapes are those of a sound relative that this family does not build."""
        return ""

    def derived_numbers(self, stage: int) -> dict[str, int]:
        """Numbers that some layouts put into the names of this stage or level, such as {last_block}."""
        return {"last_block": 0}


class Neck(Family):
    """
    Attributes:
        reads: the body's features that it takes. The body is run no further than the last.
        tail: the body's, if the head is to run it on each region.
        dilation: of the body's last stage. Above 1, that stage does not stride.
        size_multiple: images are padded to it.
        pooled_levels: how many of the finest levels regions are pooled from. Any others serve the RPN alone.
    """

    reads: tuple[Feature, ...]
    tail: Tail | None = None
    dilation: int = 1
    size_multiple: ClassVar[int] = 1
    pooled_levels: ClassVar[int] = 4

    @classmethod
    @abstractmethod
    def infer(cls, shapes: Shapes, stated: Stated, body: Body) -> Self | None:
        """None if the names show no such neck."""

    @classmethod
    @abstractmethod
    def new(cls, body: Body) -> Self:
        """As a new detector gets it."""

    @abstractmethod
    def levels(self) -> tuple[Feature, ...]:
        """The maps that the head reads, finest first."""

    def unsupported(self, shapes: Shapes) -> str:
        """What the network is, if its neck is a sound relative that this family does not build."""
        return ""

    @property
    def width(self) -> int:
        return self.levels()[0].width


class Head(Family):
    """
    Attributes:
        CHOICE: what `finetune --head` calls it, if not by its name.
        LEARNS: the outputs that it can be given.
        SAMPLES_REGIONS: in training, so that `--rois` applies.
        classes: without the background.
    """

    CHOICE: ClassVar[str] = ""
    LEARNS: ClassVar[tuple[str, ...]] = ("box",)
    SAMPLES_REGIONS: ClassVar[bool] = True
    classes: int

    @classmethod
    @abstractmethod
    def infer(cls, shapes: Shapes, stated: Stated, neck: Neck) -> Self | None:
        """None if the names are another family's."""

    @classmethod
    @abstractmethod
    def new(cls, neck: Neck, conventions: Conventions) -> Self:
        """As a new detector gets it, for boxes of one class."""

    @classmethod
    def choice(cls) -> str:
        return cls.CHOICE or cls.NAME

    @classmethod
    def new_neck(cls, body: Body) -> Neck | None:
        """The neck that it stands on in a new detector, if not the body's usual one."""
        return None

    @classmethod
    def new_conventions(cls, neck: Neck) -> dict[str, Any]:
        """Those in which a new one differs from the defaults of `Conventions`."""
        return {}

    @abstractmethod
    def for_task(self, outputs: Sequence[str], classes: int, keypoints: int) -> Self:
        """With just these outputs, for these classes, and otherwise as it is."""

    @property
    def outputs(self) -> tuple[str, ...]:
        """What it predicts: "box", and perhaps "mask", "keypoint" and others."""
        return ("box",)

    def conventions(self, values: Conventions) -> set[str]:
        return {
            "min_size",
            "max_size",
            "resize",
            "size_rounding",
            "min_score",
            "detection_nms",
            "max_detections",
        }

    def lacks_pyramid(self) -> bool:
        """Whether it stands on one level, and is of a shape that is only built on several."""
        return False

    def unsupported(self, shapes: Shapes, body: Body) -> str:
        """What the network is, if it has this family's names and computes something else."""
        return ""

    def partial(self, shapes: Shapes) -> str:
        """What the network is, if it lacks a whole part of this head, as some models do by design."""
        return ""

    def in_full(self, conventions: Conventions) -> dict[str, Any]:
        """Conventions whose values fit the shapes only when taken as a short form, written out."""
        return {}

    def shift_for(self, offset: float, conventions: Conventions) -> Shift | None:
        """For anchors at another offset than the conventions'. None if no biases make up for it."""
        return None

    def short_runs(self) -> Iterator[tuple[str, int, int]]:
        """Runs of layers that are one shorter than usual: the run, its length, and the usual length."""
        return iter(())
