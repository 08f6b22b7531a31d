"""Facts about Python source that the fixes need. Nothing here imports torch."""
