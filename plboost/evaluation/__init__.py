"""Judging a model: metrics, cross-validation, calibration and drift."""
