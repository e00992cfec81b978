"""One learner for each key: as separate objects, or stacked for compiled loops."""
