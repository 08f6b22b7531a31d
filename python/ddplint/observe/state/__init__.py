"""Follows the state that training reads, to tell where the replicas part."""
