"""A one-beat answer: the best hypothesis, its probability, and on a grid the mean position."""
