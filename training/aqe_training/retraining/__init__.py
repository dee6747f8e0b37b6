"""Teaching a model from a user's labels without its forgetting the rest. docs/retraining.md explains how."""
