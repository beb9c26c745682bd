"""Pure: what a job's output says about its steps and about what its pods use.

The records here are stored. A field may be added, with a default. None may be renamed or change its meaning.
Times are seconds since the epoch, by the nodes' clocks. None means: not known.
"""
