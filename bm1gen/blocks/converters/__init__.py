"""ADC input: the core recodes raw converter codes to the inner engine's codes."""
