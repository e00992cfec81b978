"""The errors of spaces."""


class EmptySetError(ValueError):
    """A set has no point."""
