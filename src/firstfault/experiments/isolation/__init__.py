"""Give each rerun a private, copy-on-write view of the files, so that the user's own stay as they were.

protection.py   chooses a mechanism, makes the views, and tells our failures from the program's
view.py         what every mechanism offers
overlay.py      overlayfs in a mount namespace
preload.py      a preloaded library, with Landlock behind it
caches.py       the compiler caches that all reruns share
system.py       the Linux calls that Python lacks
"""
