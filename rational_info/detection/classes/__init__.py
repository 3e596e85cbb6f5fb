"""One class for each sample: predictions -> evidence -> tempering -> noise -> clues and signs -> assessing."""
