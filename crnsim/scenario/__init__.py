"""The scenario: its schema, validation, YAML format and overrides."""
