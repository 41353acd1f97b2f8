"""Verilog and testbench generation, and the RTL simulator backends."""
