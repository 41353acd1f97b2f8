"""Dithered rounding, which has no bias on a repeated input."""
