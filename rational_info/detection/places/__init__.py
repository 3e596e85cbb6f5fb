"""A class for each token or pixel: inputs -> the screen and judge of `classes` -> neighbours -> clues."""
