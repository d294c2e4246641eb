//! Load generator and peer comparison for Heatsink.
