"""Tests of the TorchScript front end that need torch."""
