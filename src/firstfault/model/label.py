"""The labels of evidence that code selects by. A label that is only shown stays a plain string."""

from firstfault.model.cause import Word


class Label(Word):
    ADDRESS = "address"  # where the bad access went
    LAUNCH = "launch"  # a launch's raw arguments
    ARGUMENTS = "arguments"  # the same by name, type and shape
    SUSPECTS = "suspects"  # the launches that could each be the one
    FROM = "from"  # what is known of a launch's Python line, where that is not one line
    GRAPH = "graph"  # where a CUDA graph was captured and replayed
    GENERATED = "generated"  # a compiler's own name and file for a kernel
    INDICES = "indices"  # the tensor that holds a bad index
    DETAIL = "detail"  # a log's own figures about the fault
    SURFACED = "surfaced"  # the innocent call that reported an asynchronous error
    REPEATED = "repeated"  # the same fault on other ranks, or again later
    REPEATS = "repeats"  # how the results of repeated runs differ
    CAPPED = "capped"  # the result stopped at its limit
    DRIVER = "driver"  # why the driver is blamed for a wrong result
    UNPROVEN = "unproven"  # why a race is only a lead
    ALONE = "alone"  # what a launch that was wrong in its program gives when it is replayed
    SKIPPED = "skipped"  # why a gradient scaler skipped every step
    FIRST = "first"  # the first value that differs
    TOLERANCE = "tolerance"
    USUAL_CAUSE = "usual cause"  # what most often makes differences of this shape
    DIFFERENCE = "difference"  # between one replica's result and the others'
    ITS_LOG = "its log"  # what a replica's own log says
    THRESHOLD = "threshold"  # the value of a setting from which a job fails
    MAP = "map"  # a picture, in text, of where values differ
    MATRIX = "matrix"  # a table of trials by their settings
