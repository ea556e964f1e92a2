"""INN_IWF on a batch of tiles: the same code on a CPU and on a GPU."""
