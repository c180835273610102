"""From tables in any library to bins."""
