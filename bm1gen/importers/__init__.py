"""Model fitting, and import from scikit-learn, hmmlearn and pgmpy."""
