"""The batch job, its checks and its report."""
