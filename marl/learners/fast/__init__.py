"""The updates with their derivatives written out, for plain MLPs on a CPU.

At these sizes torch spends most of an update on its own bookkeeping. This path shares the plain
one's weights, optimisers and random draws, and the tests hold it to the same results.
"""
