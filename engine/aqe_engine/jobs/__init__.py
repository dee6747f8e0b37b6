"""The whole of each command that writes something, from its options to finished files."""
