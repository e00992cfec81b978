"""The sum of the losses, as a rule or the regret record needs it."""
