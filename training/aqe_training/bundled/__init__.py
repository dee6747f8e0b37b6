"""How the bundled models are made: their data, and the one command that trains them. See docs/models.md."""
