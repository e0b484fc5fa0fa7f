"""Values to 128-bit hashes. Sketches see hashes and opaque Arrow arrays, never column types."""
