"""Fine-tuning a model on a user's labels without its forgetting the rest. docs/retraining.md explains how."""
