"""Says where outputs differ, why, and what would cure or hide that. It feeds no digest."""
