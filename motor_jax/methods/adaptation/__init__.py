"""Methods that adapt a pretrained run to an outcome."""
