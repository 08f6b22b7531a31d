"""Runs ddplint over whole model libraries: see docs/survey.md."""
