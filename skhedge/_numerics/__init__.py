"""Numerical building blocks that know nothing of spaces, losses or learners."""
