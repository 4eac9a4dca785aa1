//! How the library's enums are spelled on the command line.
