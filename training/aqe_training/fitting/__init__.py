"""The training loop, for any network on any batches, with its devices, optimiser, EMA and checkpoints."""
