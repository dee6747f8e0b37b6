"""Finding more objects like a few examples, without torch. docs/finding.md explains the method."""
