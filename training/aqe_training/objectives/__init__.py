"""What training minimises. An objective is a module that holds a `network` and takes a `Batch` to its loss."""
