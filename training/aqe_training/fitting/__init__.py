"""The training loop, and what surrounds it: devices, optimiser, checkpoints and the finished model folder."""
