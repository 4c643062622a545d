"""What every layer may use: errors, progress, and text for display."""

__version__ = "0.4.0"
