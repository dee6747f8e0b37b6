"""Model folders: their cards, and where they are kept."""
