"""The one loop around every rule: input, the lock, and the swap of state."""
