"""GenICam cameras, through harvesters and the camera vendor's GenTL producer (driver)."""
