"""Runs jobs on real DDP and writes down what happened. docs/verify.md describes the parts."""
