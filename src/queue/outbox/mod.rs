//! A queue as its forwarder sees it.
