"""From a place and dates to a 10 m time series."""
