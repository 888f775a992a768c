"""The steps of `load_into`, which fills the user's own module from any checkpoint. It imports no torch."""
