"""The relation head, with its sampling, screening and ranking of pairs."""
