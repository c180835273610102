"""What each metric means. `training/evaluation.py` measures them, with the back ends' `metrics` kernels."""
