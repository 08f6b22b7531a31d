"""Watches one rank on hollow tensors, and writes down each step."""
