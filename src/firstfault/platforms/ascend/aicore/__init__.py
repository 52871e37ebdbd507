"""What a failing AI Core reports about itself: its error types, registers and pc."""
