"""Standard bus wrappers for any core, and the C header that drives them."""

# Defined here, so that the command line can list them without importing Amaranth.
BUS_NAMES = ("axi-stream", "axi-stream-dma", "axi-lite", "wishbone", "wishbone-pipelined", "spi")
