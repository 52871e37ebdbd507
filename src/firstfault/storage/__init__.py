"""How firstfault keeps files on the user's disk."""
