"""The review workbench: `store` reads and writes the file, `core` holds the rules, and `gui` the widgets."""
