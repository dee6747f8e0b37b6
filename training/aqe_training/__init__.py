"""Labels, training and evaluation. Imports the engine; the engine never imports this."""
