"""Say why a job is stuck, from its collectives and its snapshots.

job          the evidence: groups, processes, and how each rank ended
graph        who waits for whom, and which waits can never end
culprit      the rank or the cycle at the end of the waits
mismatches, stuck, stack_groups    put those into words
findings     choose what a run's verdict says
"""
