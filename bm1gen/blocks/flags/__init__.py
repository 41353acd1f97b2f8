"""Holding a status flag until new readings have replaced an unreliable belief."""
