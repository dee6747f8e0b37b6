"""The detectors that the paper plugs its angle head into. Upright boxes here are `(cx, cy, w, h)`."""
