"""Building blocks shared by engines: the core interface, terms, memories, pipelines, fault injection and RNGs."""
