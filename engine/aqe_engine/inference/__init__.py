"""Running a model over a scene: tiles, post-processing, and the journal and workers behind a large job."""
