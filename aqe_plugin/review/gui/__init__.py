"""The widgets and map tools of a review, which pass what the analyst does on to `core`."""
