"""Take the stacks of running processes, and say what each thread waits for.

take, reader    start the helper process that takes a snapshot, and the helper itself
gdb             native frames where there is no Python
proc, source    what /proc says of a thread, and which locks its source lines take
waits           what a thread in a snapshot waits for
"""
