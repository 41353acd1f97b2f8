"""Folding: all sensors time-multiplex one datapath per kind of term, and an observation arrives as beats.

An engine stores the `Fold` from `lower_fold` in its spec, and returns `fold.default_codes` as the spec's own. The
ports, the testbench, the backends and the link then use beats, and latency counts from an observation's last beat.
`FoldAccumulator` simulates the sums, and `FoldUnit` is their gateware.

A `Control` adds no cost, and its default code is the missing code. A core that needs its code snoops the beats.
"""
