"""Test loss on real tables, with each library's defaults or with equal settings."""
