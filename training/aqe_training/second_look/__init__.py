"""Training the second look, on the boxes that a trained detector proposes."""
