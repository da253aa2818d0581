"""Leave out the rows that only these keywords found."""
