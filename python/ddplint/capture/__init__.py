"""The eager front end: runs a job on hollow tensors, steers it, and writes down what happened."""
