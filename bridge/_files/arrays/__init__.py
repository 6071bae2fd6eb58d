"""NumPy's files: npy, which holds one array, and npz, which is a zip archive of those."""
