"""The search of a scene: tiles, the network that runs on them, and the merging of what they find."""
