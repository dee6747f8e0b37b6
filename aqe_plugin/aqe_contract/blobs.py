"""A GeoPackage's geometry blob: a header, an envelope whose size the header's flags give, and WKB."""

_HEADER_BYTES = 8
_ENVELOPE_BYTES = (0, 32, 48, 48, 64)


def wkb_of(blob: bytes) -> bytes:
    return blob[_HEADER_BYTES + _ENVELOPE_BYTES[blob[3] >> 1 & 0b111] :]
