"""Designed experiments on failures that come and go.

    running/     one trial, from its command line to what became of it, here or on a cluster
    isolation/   a private view of the files for each rerun
    inference/   the statistics: counts in, a belief and the most telling next trial out
    lab.py       runs trials within a budget, sorts their failures and saves each
    device_watch.py  the devices' health meanwhile
    searches/    the experiments, each a loop of inference and trials
    findings/    what the experiments found, as a verdict

A search decides only from the trials on record, so resuming is running it again.
"""
