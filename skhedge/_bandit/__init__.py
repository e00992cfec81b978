"""Dual averaging on estimated losses, over cells that split as evidence comes in."""
