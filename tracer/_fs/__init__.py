"""Files as the candidate sees them: which one a name leads to, what it was called before, what it held."""
