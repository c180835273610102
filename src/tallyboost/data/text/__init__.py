"""Free text: its words, a column's vocabulary, and the features that are made of those."""
