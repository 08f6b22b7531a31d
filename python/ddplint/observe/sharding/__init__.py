"""Follows which parameters a shard or a collective holds."""
