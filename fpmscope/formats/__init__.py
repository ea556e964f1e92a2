"""Read and write other programs' file formats."""
