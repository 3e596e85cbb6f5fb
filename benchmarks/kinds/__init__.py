"""Tokens, pixels, tags, regression and annotators, each beside cleanlab's matching function."""
