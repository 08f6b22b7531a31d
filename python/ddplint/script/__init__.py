"""Captures an unmodified training script; docs/run.md says how."""
