"""One module per step, named after it, with `acquire_frames` and `analyse_frames`.

The window acquires in its own process and analyses in a worker. Importing torch would stall it,
so these modules import the solver and the estimators inside the analysis functions.
"""
