"""Test loss on real tables, with every library at its defaults."""
