"""The model folder that a training or a retraining writes."""
