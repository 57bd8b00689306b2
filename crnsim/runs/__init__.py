"""Single jobs on a scenario: a run, the training of a model, and the export of a dataset."""
