"""Questions about a ledger, each answered in one place. Nothing here runs or records anything."""
