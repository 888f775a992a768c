"""HTML pages and pictures, made from plain results."""
