"""What `inspect` and `convert` both say of the checkpoint that they read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from weightport.model.conventions import Conventions
from weightport.model.results import Result


@dataclass(frozen=True, kw_only=True)
class Description(Result):
    """
    Attributes:
        layout: None where no table read the file.
        notes: what the reader passed over or did, a sentence each.
        components: tensors found and needed, for each component.
        dropped: how many tensors each rule left out.
        conventions: each with where it came from. `shown_conventions` are those that bear on this network.
        followed_options: those of its config that are not at the framework's default, in its own spelling.
        threshold: the score from which a detector's detections are best believed, if it stores one.
    """

    source: str
    notes: tuple[str, ...] = ()
    layout: str | None = None
    architecture: str | None = None
    components: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    dropped: Mapping[str, int] = field(default_factory=dict)
    conventions: Conventions | None = None
    shown_conventions: tuple[str, ...] = ()
    followed_options: Mapping[str, Any] = field(default_factory=dict)
    threshold: float | None = None

    def json_fields(self) -> dict[str, Any]:
        return {
            "notes": self.notes,
            "layout": self.layout,
            "architecture": self.architecture,
            "components": {
                name: {"found": found, "needed": needed} for name, (found, needed) in self.components.items()
            },
            "dropped": dict(self.dropped),
            "conventions": self.conventions.described(self.shown_conventions) if self.conventions else {},
            "followed_options": dict(self.followed_options),
            "threshold": self.threshold,
        }
