"""A class for each token or pixel: inputs -> screening -> the judge of `classes` -> neighbours -> clues."""
