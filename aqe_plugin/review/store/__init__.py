"""The review GeoPackage on disk. All of the plugin's SQL is here."""
