"""The rule for distinct counts: which may be estimates, and the questions that answer them."""
