"""Readers of users' files: tables, report logs, sweep logs, SigMF recordings and tracks."""
