"""Pixels carried from one grid to another."""
