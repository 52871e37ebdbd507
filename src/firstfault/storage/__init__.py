"""How firstfault keeps files on the user's disk.

private      create folders and files that only their owner can read
inventory    tell a folder that is as we left it, and so may be deleted, from one that the user has changed
"""
