"""The Qt front end: display and input only."""
