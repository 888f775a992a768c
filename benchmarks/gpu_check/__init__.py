"""Check and time everything that runs on a GPU, with no network and no data. See docs/hardware.md."""
