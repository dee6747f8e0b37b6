"""Batches of augmented crops, cut on the training device from imagery that is held there decoded."""
