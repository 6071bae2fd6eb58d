"""TensorFlow's checkpoints, which it calls tensor bundles: an index, and shards of raw bytes."""
