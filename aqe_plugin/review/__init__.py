"""The review workbench: `core` holds the rules, `gui` the widgets, and `page` puts them in one widget."""
