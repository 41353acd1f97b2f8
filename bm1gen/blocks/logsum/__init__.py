"""Addition of probabilities that are stored as costs (negative logarithms)."""
