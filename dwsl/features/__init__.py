"""From the columns that users have to a standardised numeric matrix."""
