"""The errors that the package raises on purpose."""


class Error(Exception):
    """The base of every error that pysuper raises on purpose."""
