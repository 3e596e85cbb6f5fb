"""The experiments of Duersch and Catanach, "Generalizing Information to the Evolution of Rational Belief" (2020)."""
