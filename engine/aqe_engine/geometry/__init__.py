"""Oriented boxes, their overlap and their suppression, in pixels; and their measures on the ground."""
