"""The likelihood and local attention, each beside its plain twin. Arrays in, arrays out."""
