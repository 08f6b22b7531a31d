"""Tests of `ddplint verify` and its runtime."""
