"""What every check in the user's process needs: its record, safe hooks, and ways to look at tensors."""
