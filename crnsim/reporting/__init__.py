"""Figures, tables and the HTML page, from a stored result alone."""
