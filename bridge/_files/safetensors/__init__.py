"""The safetensors format: the length of a JSON header, that header, and the tensors' bytes."""
