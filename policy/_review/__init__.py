"""The entry points: `judge` computes a record's verdict, and `verify` checks its seal first."""
