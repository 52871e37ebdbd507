"""Hook the regions of torch.compile: the graphs that Dynamo captures, between graph breaks, and hands to a backend.

A check is a `regions.RegionWatcher`. The backend gets the graph that it always gets, and the program gets the
backend's own results.
"""
