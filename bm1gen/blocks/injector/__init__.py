"""The fault injector, which flips the bits of a stored word at configurable rates."""
