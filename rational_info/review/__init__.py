"""Answering an audit's questions: the file of answers, the session that asks, and the page that shows it."""
