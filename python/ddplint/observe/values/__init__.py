"""How operators run on hollow tensors, and what is known of each value."""
