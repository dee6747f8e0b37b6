"""What the default network minimises: label assignment, the box loss, the class loss and distillation."""
