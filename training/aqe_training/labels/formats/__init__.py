"""Label formats that are in an image's pixels: one module for each."""
