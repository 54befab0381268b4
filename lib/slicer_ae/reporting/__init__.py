"""Plots, tables and the clinical report."""
