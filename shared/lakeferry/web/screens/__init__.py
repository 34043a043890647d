"""What each screen shows. Each module has a `values` for the template of its name."""
