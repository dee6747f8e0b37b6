"""The review GeoPackage: the only place where the engine reads or writes one."""
