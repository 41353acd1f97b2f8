"""The log engine: sums of quantized negative log-likelihoods."""
