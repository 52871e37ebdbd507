"""The searches. Each requests trials from the scheduler until it is confident or the budget ends."""
