"""Evidence: each sensor's costs as a term, and their summation in parallel or folded. One module defines each term."""
