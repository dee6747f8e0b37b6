"""What the engine's and training's tests share."""
