"""Logs and steers what chance decides."""
