"""Tests of --show-fixes, --diff and --fix."""
