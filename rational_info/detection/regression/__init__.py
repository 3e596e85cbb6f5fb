"""Labels that are numbers: inputs -> rows -> mixture -> clues -> assessing."""
