"""The networks, defined once in torch. Only this package and the torch runner need the `torch` extra."""
