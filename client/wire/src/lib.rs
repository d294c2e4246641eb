//! The native protocol of Heatsink: frames, slots and routing.
