"""TensorFlow's graphs and TensorProtos, read and written without TensorFlow."""
