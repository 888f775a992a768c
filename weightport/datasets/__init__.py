"""Datasets: read from any format into one `Dataset`, checked, cleaned and divided.

Jobs call `loading`. It has `annotations` read (`discovery` finds the files, `formats` reads them, and
`precedence` takes one source for each image), then has `checking` run the `rules`.
"""
