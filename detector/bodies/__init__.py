"""The module that runs each family of bodies."""
