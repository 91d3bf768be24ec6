"""Arrays, devices and launching."""
