"""Compare two traced runs.

graph        one trace as a graph of values, with the edges of the backward pass added
alignment    which value of one run is which of the other
distances    how far apart each pair is, and how much of that rounding explains
search       the first difference beyond rounding that reaches a result
reasons      why the runs part there (sources, operators, pieces), from a `parting`
drift        the distance by layer and step, for the plot
runs         the verdict on two run folders, from those on their `processes`
"""
