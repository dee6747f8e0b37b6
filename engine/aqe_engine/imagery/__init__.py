"""Any raster, as 8-bit RGB on square ground pixels. Detection and training both read through `Scene`."""
