"""What the default network minimises: label assignment, the box loss and the class loss."""
