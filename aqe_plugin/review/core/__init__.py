"""The rules of a review. Nothing here draws or knows of a widget."""
