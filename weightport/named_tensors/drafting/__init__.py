"""Pairs two checkpoints without their values: by shapes, names, order and structure. See docs/map.md."""
