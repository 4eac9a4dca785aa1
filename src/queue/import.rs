//! Storing events together with how far their source has been read.
