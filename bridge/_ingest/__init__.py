"""Makes a Tensor of any object, with one module for each protocol. It may import `core`."""
