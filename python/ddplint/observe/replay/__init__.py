"""Answers a module's call from an earlier one, where it could only do the same again."""
