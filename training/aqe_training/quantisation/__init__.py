"""Post-training quantisation of the dense network to int8, which is what a CPU runs by default."""
