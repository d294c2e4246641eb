//! The client library for Heatsink.
