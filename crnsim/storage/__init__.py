"""crnsim's own files: HDF5 containers, atomic writes, checksums and migrations."""
