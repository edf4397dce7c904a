"""The one write path: drafts, history, quarantine, the commit and landing."""
