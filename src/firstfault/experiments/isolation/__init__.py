"""Give each rerun a private, copy-on-write view of the files, so that the user's own stay as they were."""
