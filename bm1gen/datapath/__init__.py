"""Feed-forward fixed-point arithmetic, stated once as a graph. Its values, gateware and resources derive from that."""
