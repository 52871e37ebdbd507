from firstfault.comparison.dispatch import Options, compare_contents
from firstfault.comparison.entries import Text


def compare_outputs(expected, actual):
    return compare_contents(Text("expected", expected), Text("actual", actual), Options()).verdict()
