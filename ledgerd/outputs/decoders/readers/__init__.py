"""The process in which pyarrow or h5py reads a file. `binary.foreign` starts it."""
