"""Compares `ddplint run` with real Gloo ranks on generated training scripts."""
