"""Ask the devices themselves, through each platform's `devices` and `health`."""
