"""The HTML report: what it holds, how that is gathered, and the page that shows it."""
