"""The variant models beside the libraries that are known for them."""
