"""Rerun a command to measure an intermittent failure and find its trigger.

    running/      run one trial, locally or on a cluster
    isolation/    give each rerun a private view of the files
    inference/    estimate rates from trial counts, and choose the next trial
    scheduler.py  run trials within a budget
    searches/     search for a rate, a threshold, a setting or an order
    strategy.py   choose which searches to run
    findings/     turn the results into a verdict

A search decides only from the saved trials, so resuming is running it again.
"""
