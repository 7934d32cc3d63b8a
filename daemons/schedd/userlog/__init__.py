"""What the schedd tells of its jobs: user logs, notifications, reasons and ads."""
