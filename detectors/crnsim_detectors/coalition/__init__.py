"""The coalition defence. docs/coalition.md gives its equations, which the modules cite by number."""
