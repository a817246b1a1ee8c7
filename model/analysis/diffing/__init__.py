"""Private: the structural difference between two models."""
