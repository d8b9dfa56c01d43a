"""From a typed loop to the code of one thread. It knows no device and no cache.

`specialise` settles all that follows from one call's arrays, and gives a `Nest`: the class of
problem, free of sizes. `thread` turns a nest into what a thread does for one shape of tile.
`variants` says which shapes are worth trying.
"""
