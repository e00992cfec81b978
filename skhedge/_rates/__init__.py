"""Learning rates: η, and what it remembers."""
