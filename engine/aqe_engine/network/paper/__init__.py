"""The paper's box codes, and the detectors that host its angle head. Upright boxes here are `(cx, cy, w, h)`."""
