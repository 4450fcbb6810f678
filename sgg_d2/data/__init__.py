"""Readers, data set registration and loading."""
