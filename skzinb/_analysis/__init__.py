"""Inference, diagnostics and model selection: functions of a fitted model and data."""
