"""Compares ddplint's predictions with real two-rank DDP on generated jobs."""
