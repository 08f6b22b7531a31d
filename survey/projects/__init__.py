"""Runs ddplint on the training commands of real projects: see docs/project-survey.md."""
