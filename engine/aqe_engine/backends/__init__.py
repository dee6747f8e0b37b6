"""What runs a model. Each backend takes tiles to candidates, and the rest of the engine knows no more of it."""
