"""What `n_estimators="auto"` adds to a fit: a recipe, probes that refine it, and a bag of boosters."""
