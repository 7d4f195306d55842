"""What every page and figure shares. Pages are single files that work offline."""
