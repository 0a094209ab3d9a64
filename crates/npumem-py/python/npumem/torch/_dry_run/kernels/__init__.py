"""What each kind of device makes of an operator: its results' layouts, its scratch, and its autocast."""
