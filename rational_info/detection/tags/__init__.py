"""Tags, each of which a sample has or lacks: inputs -> counts -> noise -> clues -> assessing."""
