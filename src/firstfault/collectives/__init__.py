"""Lay the ranks' collectives side by side, whether the recorder or PyTorch's flight recorder wrote them down.

calls         the calls, members and groups that the rest works on
recorded      read them from run folders
matching      find the first call on which the ranks disagree, and the calls that still wait
stragglers    find a rank that is always late
"""
