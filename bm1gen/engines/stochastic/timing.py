"""The stochastic core's latencies, in cycles."""

DRAW_LATENCY = 2  # from a random word to the column's `draw`
CELL_LATENCY = DRAW_LATENCY + 2  # from a random word to the cell outputs
DRAIN_LATENCY = CELL_LATENCY + 1  # from the end of a run until its last ones are counted
READ_LATENCY = 5  # from a step of the counters to its count
OVERHEAD = DRAIN_LATENCY + READ_LATENCY + 1  # total latency adds the run length, the beats and the lane comparison
SELECT_LATENCY = 2  # in a sliced machine: from a round's index to its readings
RESCALE_LATENCY = 2  # in a sliced machine: from a count to its mantissa
ROUND_OVERHEAD = SELECT_LATENCY + DRAIN_LATENCY + READ_LATENCY + RESCALE_LATENCY  # without the run and counter steps
