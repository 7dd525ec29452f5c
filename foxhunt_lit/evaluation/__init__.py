"""What a ledger amounts to."""
