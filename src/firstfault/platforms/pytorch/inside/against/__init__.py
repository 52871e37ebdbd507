"""`--against cpu`: each operator is computed again on the CPU, in a wider type, from the very inputs that it had."""
