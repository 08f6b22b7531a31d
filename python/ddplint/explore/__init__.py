"""Decides which steps the ranks run and in which ways, and merges their records into a graph."""
