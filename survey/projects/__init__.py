"""Runs ddplint on the training commands of real projects: see docs/contributing/project-survey.md."""
