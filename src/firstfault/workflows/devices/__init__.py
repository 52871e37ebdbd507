"""List and test the devices, in a child process."""
