"""Gluon keeps a network as code, so a short Python file builds the model. Its constants are the settings."""

from functools import partial

from weightport.configs.frameworks.builders import builder_framework, render_builder

FRAMEWORK = builder_framework(
    "Gluon", partial(render_builder, "gluon.py.template"), stock_model="Gluon's model zoo"
)
